#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/files/folder.h"
#include "common/base/files/held_file.h"

namespace relight {

// A folder as start-up read it. What readers ask for through a `Folder` is kept: small files and
// parts are copied into memory, and large files are held open. Once it is sealed it needs no path,
// and can tell whether a large file has been written to since.
//
// One thread reads and seals it. After that any may use it.
class PinnedFolder final : public Folder::Source {
 public:
  enum class LargeFiles : uint8_t { kHeld, kCopied };

  // With its descriptors, all that another process needs to take it over.
  struct Deed {
    std::string root;
    LargeFiles large_files = LargeFiles::kHeld;
    std::vector<std::string> hidden;
    FolderManifest manifest;
    std::map<std::string, HeldFile::Stamp> held;
    bool is_sealed = false;
  };

  explicit PinnedFolder(const std::filesystem::path& path, LargeFiles large = LargeFiles::kHeld);
  // Readers will not find the files that match these patterns, which are as in a shell.
  PinnedFolder(const std::filesystem::path& path, std::vector<std::string> hidden);
  // `descriptors` are in the order in which `descriptors()` gave them.
  PinnedFolder(Deed deed, std::vector<UniqueFd> descriptors);

  Deed deed() const;
  // That of the copies, then one for each file that is held. Any may be -1.
  std::vector<int> descriptors() const;

  const std::string& path() const override { return manifest_.path; }
  std::vector<std::string> find(const std::string& pattern) override;
  Result<MappedBytes> copy(std::string_view name, std::span<const ByteRange> ranges) override;
  Result<MappedBytes> map(std::string_view name) override;
  bool holds(std::string_view name) const override { return large_.contains(name); }

  // Ends the reading. The first time, it reads all of each file that is held.
  Result<void> seal();
  // In place of reading and sealing: pins here what another host pinned, which must be the same.
  // Once that has succeeded it does nothing.
  Result<void> follow(const FolderManifest& original, ReadingProgress& progress);

  const FolderManifest& manifest() const { return manifest_; }

  // Fails, as a configuration error, if a file that is held has other bytes than at first. It reads
  // those whose stamps have moved, and those that were last read before `read_since`, since a write
  // through a mapping may move no stamp.
  Result<void> verify(Time read_since, ReadingProgress& progress);

  // New descriptors, for a worker. There is none for a file that may have changed.
  Result<UniqueFd> lend_copies() const;
  Result<UniqueFd> lend(const std::string& name) const;

 private:
  struct Large {
    HeldFile file;
    // What the last reading of all of it found.
    HeldFile::Stamp stamp;
    Time read_at;
    bool is_intact = true;
  };

  Result<const HeldFile*> hold(std::string_view name);
  Result<const FolderManifest::Copy*> add_copy(std::string_view name,
                                               std::span<const ByteRange> ranges);
  Result<void> finish(ReadingProgress& progress);

  std::filesystem::path root_;
  LargeFiles large_files_;
  std::vector<std::string> hidden_;
  FolderManifest manifest_;
  UniqueFd copies_;
  std::map<std::string, Large, std::less<>> large_;
  size_t let_go_ = 0;
  bool is_sealed_ = false;
  mutable std::mutex mutex_;
};

bool matches_any(std::span<const std::string> patterns, const std::string& name);

// Of the names and bytes of the files that were read or held, and not of where, when or how often.
uint64_t digest_of(std::span<const std::shared_ptr<PinnedFolder>> folders);

}  // namespace relight
