#include "common/base/files/folder.h"

#include <sys/mman.h>

#include "common/base/files/file.h"
#include "common/base/files/pinned_folder.h"

namespace relight {

Result<MappedBytes> MappedBytes::of(int fd, uint64_t offset, size_t size) {
  return map(size, PROT_READ, MAP_SHARED, fd, offset);
}

Result<MappedBytes> MappedBytes::unreadable(size_t size) {
  return map(size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

Result<MappedBytes> MappedBytes::map(size_t size, int protection, int flags, int fd,
                                     uint64_t offset) {
  MappedBytes mapped;
  if (size == 0) return mapped;
  void* address = ::mmap(nullptr, size, protection, flags, fd, static_cast<off_t>(offset));
  if (address == MAP_FAILED) return errno_error("map a file");
  mapped.start_.reset(static_cast<std::byte*>(address),
                      [size](std::byte* start) { ::munmap(start, size); });
  mapped.size_ = size;
  return mapped;
}

Folder::Folder(const std::filesystem::path& path) : source_(std::make_shared<PinnedFolder>(path)) {}

bool Folder::contains(std::string_view name) const {
  return !source_->find(std::string(name)).empty();
}

std::vector<std::string> Folder::list(std::string_view subfolder, std::string_view suffix) const {
  return source_->find(std::filesystem::path(subfolder) / fmt::format("*{}", suffix));
}

Result<std::string> Folder::read(std::string_view name) const {
  const MappedBytes whole = TRY(source_->copy(name, {}));
  return std::string(whole.text());
}

Result<std::string> Folder::read_text(std::string_view name) const {
  return as_plain_text(TRY(read(name)));
}

Result<json::object> Folder::read_json(std::string_view name) const {
  return parse_json_object(TRY(read_text(name)), path_of(name));
}

Result<json::object> Folder::read_optional_json(std::string_view name) const {
  if (!contains(name)) return json::object();
  return read_json(name);
}

Result<MappedBytes> Folder::copy(std::string_view name, std::span<const ByteRange> ranges) const {
  if (ranges.empty()) return MappedBytes();
  return source_->copy(name, ranges);
}

}  // namespace relight
