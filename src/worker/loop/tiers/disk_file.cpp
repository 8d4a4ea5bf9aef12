#include "worker/loop/tiers/disk_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "common/base/files/private_folder.h"
#include "common/base/numeric.h"
#include "worker/loop/tiers/disk_room.h"
#include "worker/loop/tiers/stored_label.h"

namespace relight::worker {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kPageBytes = 4096;
constexpr int64_t kLabelsPerPage = kPageBytes / sizeof(StoredLabel);
constexpr int kMostServersOfOneModel = 64;
constexpr int64_t kMostGrowth = 64 * kMiB;

struct FileHeader {
  std::array<char, 12> magic = {"relight-kv\n"};
  uint32_t version = DiskFile::kVersion;
  uint64_t identity = 0;
  int64_t block_bytes = 0;

  bool operator==(const FileHeader&) const = default;
};

// After the header's page, each page of labels is followed by the slots that it describes.
int64_t label_page_offset(int64_t block, int64_t slot_bytes) {
  return kPageBytes + block / kLabelsPerPage * (kPageBytes + kLabelsPerPage * slot_bytes);
}

int64_t slot_offset(int64_t block, int64_t slot_bytes) {
  return label_page_offset(block, slot_bytes) + kPageBytes + block % kLabelsPerPage * slot_bytes;
}

int64_t largest_size(const DiskFile::Layout& layout) {
  if (layout.blocks() == 0) return 0;
  return slot_offset(layout.blocks() - 1, layout.slot_bytes()) + layout.slot_bytes();
}

template <typename Call, typename Byte>
Result<void> transfer_all(Call call, int file, Byte* data, int64_t bytes, int64_t offset) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = TEMP_FAILURE_RETRY(call(file, data + done, bytes - done, offset + done));
    if (count < 0) return errno_error("use the file");
    if (count == 0) return make_error(ErrorKind::kSystem, "The file has been cut short.");
    done += count;
  }
  return {};
}

Result<void> read_at(int file, void* data, int64_t bytes, int64_t offset) {
  return transfer_all(::pread, file, static_cast<char*>(data), bytes, offset);
}

Result<void> write_at(int file, const void* data, int64_t bytes, int64_t offset) {
  return transfer_all(::pwrite, file, static_cast<const char*>(data), bytes, offset);
}

Result<int64_t> size_of_file(int file) {
  struct stat status{};
  if (::fstat(file, &status) != 0) return errno_error("measure the file");
  return int64_t{status.st_size};
}

Result<void> resize_file(int file, int64_t bytes) {
  if (::ftruncate(file, bytes) != 0) return errno_error("resize the file");
  return {};
}

}  // namespace

int64_t DiskFile::Layout::slot_bytes() const {
  return round_up(block_bytes + int64_t{sizeof(uint64_t)}, kPageBytes);
}

int32_t DiskFile::Layout::blocks() const {
  const int64_t room = std::max<int64_t>(most_bytes - kPageBytes, 0);
  const int64_t run_bytes = kPageBytes + kLabelsPerPage * slot_bytes();
  const int64_t in_last_run = std::max<int64_t>(room % run_bytes - kPageBytes, 0) / slot_bytes();
  return static_cast<int32_t>(std::min<int64_t>(room / run_bytes * kLabelsPerPage + in_last_run,
                                                std::numeric_limits<int32_t>::max()));
}

Result<DiskFile::Descriptors> DiskFile::open(const std::string& folder, const std::string& name,
                                             const Layout& layout) {
  Descriptors opened;
  opened.folder = TRY(open_private_folder(folder));
  for (int i = 0; !opened.file; ++i) {
    if (i == kMostServersOfOneModel) return configuration_error("No file can be locked there.");
    Result<UniqueFd> file =
        open_private_file(opened.folder.get(), fmt::format("{}-{}{}", name, i, kDiskFileSuffix));
    if (!file && file.error().kind != ErrorKind::kConfiguration) return file.error();
    if (file && ::flock(file->get(), LOCK_EX | LOCK_NB) == 0) opened.file = *std::move(file);
  }

  const int file = opened.file.get();
  const FileHeader wanted{.identity = layout.identity, .block_bytes = layout.block_bytes};
  FileHeader found;
  const bool is_ours = read_at(file, &found, sizeof found, 0) && found == wanted;
  const int64_t most = is_ours ? largest_size(layout) : 0;
  if (TRY(size_of_file(file)) > most) TRY(resize_file(file, most));
  ::futimens(file, nullptr);  // The files that were used longest ago are the first to be removed.
  ::posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);

  // Host memory is the blocks' cache already, and filling the kernel's too would slow steps by some
  // percent. A file system that cannot do without refuses the flag, which does no harm.
  opened.direct.reset(::open(fmt::format("/proc/self/fd/{}", file).c_str(), O_RDWR | O_CLOEXEC));
  if (!opened.direct) return errno_error("open the file again");
  ::fcntl(opened.direct.get(), F_SETFL, O_DIRECT);
  return opened;
}

std::vector<protocol::Label> DiskFile::labels() const {
  std::vector<protocol::Label> labels;
  const int32_t blocks = layout_.blocks();
  std::array<StoredLabel, kLabelsPerPage> page;
  for (int64_t first = 0; first < blocks; first += kLabelsPerPage) {
    const int64_t offset = label_page_offset(first, layout_.slot_bytes());
    if (!read_at(file_, page.data(), sizeof page, offset)) break;
    for (int64_t i = 0; i < std::min(kLabelsPerPage, blocks - first); ++i) {
      const auto block = static_cast<int32_t>(first + i);
      if (const auto label = page[i].read(protocol::Tier::kDisk, block, layout_.identity)) {
        labels.push_back(*label);
      }
    }
  }
  return labels;
}

Result<void> DiskFile::write(const protocol::Label& label) const {
  const StoredLabel stored = StoredLabel::of(label, layout_.identity);
  const int64_t offset = label_page_offset(label.block, layout_.slot_bytes()) +
                         label.block % kLabelsPerPage * int64_t{sizeof stored};
  // Only a block may make the file grow.
  if (offset >= size_ && offset >= TRY(size_of_file(file_))) return {};
  return write_at(file_, &stored, sizeof stored, offset);
}

Result<void> DiskFile::write(int32_t block, const protocol::CacheKey& key, int32_t index,
                             std::byte* slot) {
  const int64_t bytes = layout_.slot_bytes();
  const int64_t offset = slot_offset(block, bytes);
  if (offset + bytes > size_) TRY(grow_to(offset + bytes));
  const uint64_t digest = digest_of(key, index, slot);
  std::memcpy(slot + bytes - sizeof digest, &digest, sizeof digest);
  return write_at(direct_, slot, bytes, offset);
}

Result<void> DiskFile::read(int32_t block, const protocol::CacheKey& key, int32_t index,
                            std::byte* slot) const {
  const int64_t bytes = layout_.slot_bytes();
  TRY(read_at(direct_, slot, bytes, slot_offset(block, bytes)));
  const uint64_t digest = digest_of(key, index, slot);
  if (std::memcmp(slot + bytes - sizeof digest, &digest, sizeof digest) == 0) return {};
  return make_error(ErrorKind::kSystem, "A block is damaged.");
}

uint64_t DiskFile::digest_of(const protocol::CacheKey& key, int32_t index,
                             const std::byte* slot) const {
  const uint64_t seed =
      digest_bytes({reinterpret_cast<const char*>(&key), sizeof key}, layout_.identity + index);
  return digest_bytes(
      {reinterpret_cast<const char*>(slot), static_cast<size_t>(layout_.block_bytes)}, seed);
}

Result<void> DiskFile::grow_to(int64_t bytes) {
  size_ = TRY(size_of_file(file_));
  if (bytes <= size_) return {};
  const int64_t size = std::min(bytes + std::min(bytes / 4, kMostGrowth), largest_size(layout_));
  const UniqueFd turn = TRY(make_room(folder_, size - size_, layout_.folder_bytes));
  const FileHeader header{.identity = layout_.identity, .block_bytes = layout_.block_bytes};
  TRY(write_at(file_, &header, sizeof header, 0));
  TRY(resize_file(file_, size));
  size_ = size;
  return {};
}

}  // namespace relight::worker
