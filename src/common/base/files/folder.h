#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/files/folder_manifest.h"
#include "common/base/json.h"
#include "common/base/result.h"

namespace relight {

// Read-only memory, which stays mapped while any copy of this exists.
class MappedBytes {
 public:
  // `offset` is a multiple of the page size.
  static Result<MappedBytes> of(int fd, uint64_t offset, size_t size);
  // Addresses with nothing behind them, so that a read is a crash.
  static Result<MappedBytes> unreadable(size_t size);

  std::span<const std::byte> bytes() const { return {start_.get(), size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(start_.get()), size_}; }

 private:
  static Result<MappedBytes> map(size_t size, int protection, int flags, int fd, uint64_t offset);

  std::shared_ptr<const std::byte> start_;
  size_t size_ = 0;
};

// The files of a model, a tokenizer or an adapter. Readers take this in place of a path, and it
// gives the same answer each time, whatever happens on disk: see pinned_folder.h. A name may lead
// into a subfolder, and an error names the file.
class Folder {
 public:
  class Source {
   public:
    virtual ~Source() = default;

    virtual const std::string& path() const = 0;
    // `pattern` is a name, or a subfolder's names that end alike, as in "templates/*.jinja".
    virtual std::vector<std::string> find(const std::string& pattern) = 0;
    // No ranges stand for the whole file.
    virtual Result<MappedBytes> copy(std::string_view name, std::span<const ByteRange> ranges) = 0;
    virtual Result<MappedBytes> map(std::string_view name) = 0;
    virtual bool holds(std::string_view name) const = 0;
  };

  Folder() = default;
  // For a caller that reads it once.
  Folder(const std::filesystem::path& path);
  explicit Folder(std::shared_ptr<Source> source) : source_(std::move(source)) {}

  // For messages.
  std::filesystem::path path() const { return source_->path(); }
  std::string path_of(std::string_view name) const { return path() / name; }

  bool contains(std::string_view name) const;
  // The names in a subfolder that end with `suffix`, in order.
  std::vector<std::string> list(std::string_view subfolder, std::string_view suffix) const;

  Result<std::string> read(std::string_view name) const;
  // As `read_text_file` and `read_json_object` do.
  Result<std::string> read_text(std::string_view name) const;
  Result<json::object> read_json(std::string_view name) const;
  // Empty if there is no such file.
  Result<json::object> read_optional_json(std::string_view name) const;

  // A large file, which may then be held open and not copied. If so, only a worker that packs
  // weights may touch its bytes.
  Result<MappedBytes> map(std::string_view name) const { return source_->map(name); }
  bool holds(std::string_view name) const { return source_->holds(name); }
  // The parts of such a file that anyone may read, end to end.
  Result<MappedBytes> copy(std::string_view name, std::span<const ByteRange> ranges) const;

 private:
  std::shared_ptr<Source> source_;
};

}  // namespace relight
