#include "common/base/files/pinned_folder.h"

#include <fcntl.h>
#include <fnmatch.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "common/base/check.h"
#include "common/base/logging/log.h"
#include "common/base/machine.h"
#include "common/base/memory/host_memory.h"
#include "common/base/numeric.h"

namespace relight {
namespace {

// Copies start at a multiple of every machine's page size, so that each can be mapped alone.
constexpr uint64_t kCopyAlignment = 64 * 1024;

// A link such as `current` may be pointed elsewhere between two shards.
std::filesystem::path without_links(const std::filesystem::path& path) {
  std::error_code failure;
  std::filesystem::path resolved = std::filesystem::canonical(path, failure);
  return failure ? path : resolved;
}

std::vector<std::string> search_folder(const std::filesystem::path& root,
                                       const std::filesystem::path& pattern) {
  std::error_code absent;
  const std::string last = pattern.filename();
  if (!last.starts_with('*')) {
    if (!std::filesystem::exists(root / pattern, absent)) return {};
    return {pattern.string()};
  }
  std::vector<std::string> names;
  for (const std::filesystem::path& entry :
       std::filesystem::directory_iterator(root / pattern.parent_path(), absent)) {
    if (entry.native().ends_with(last.substr(1))) {
      names.push_back(pattern.parent_path() / entry.filename());
    }
  }
  std::ranges::sort(names);
  return names;
}

// The time in nanoseconds, so that ids also rise from one front to the next.
uint64_t next_folder_id() {
  static std::atomic<uint64_t> next =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  return next++;
}

Error changed_while_read(const HeldFile& file) {
  return make_error(ErrorKind::kUnavailable, "{} changed while it was being read. Try again.",
                    file.path().string());
}

}  // namespace

PinnedFolder::PinnedFolder(const std::filesystem::path& path, LargeFiles large)
    : root_(without_links(path)),
      large_files_(large),
      manifest_{.id = next_folder_id(), .path = path} {}

PinnedFolder::PinnedFolder(const std::filesystem::path& path, std::vector<std::string> hidden)
    : PinnedFolder(path) {
  hidden_ = std::move(hidden);
}

PinnedFolder::PinnedFolder(Deed deed, std::vector<UniqueFd> descriptors)
    : root_(deed.root),
      large_files_(deed.large_files),
      hidden_(std::move(deed.hidden)),
      manifest_(std::move(deed.manifest)),
      copies_(std::move(descriptors.at(0))),
      is_sealed_(deed.is_sealed) {
  for (const auto& [name, stamp] : deed.held) {
    UniqueFd fd = std::move(descriptors.at(1 + large_.size()));
    large_.emplace(name, Large{HeldFile::adopt(root_ / name, std::move(fd), stamp), stamp});
  }
}

PinnedFolder::Deed PinnedFolder::deed() const {
  Deed deed{root_, large_files_, hidden_, manifest_, {}, is_sealed_};
  for (const auto& [name, large] : large_) deed.held[name] = large.file.first_stamp();
  return deed;
}

std::vector<int> PinnedFolder::descriptors() const {
  std::vector<int> all = {copies_.get()};
  for (const auto& [name, large] : large_) all.push_back(large.file.fd());
  return all;
}

std::vector<std::string> PinnedFolder::find(const std::string& pattern) {
  if (const FolderManifest::Search* earlier = manifest_.find_search(pattern)) return earlier->names;
  RELIGHT_CHECK(!is_sealed_);
  std::vector<std::string> names = search_folder(root_, pattern);
  std::erase_if(names, [&](const std::string& name) { return matches_any(hidden_, name); });
  manifest_.searches.push_back({pattern, std::move(names)});
  return manifest_.searches.back().names;
}

Result<MappedBytes> PinnedFolder::copy(std::string_view name, std::span<const ByteRange> ranges) {
  const FolderManifest::Copy* found = manifest_.find_copy(name, ranges);
  if (found == nullptr) found = TRY(add_copy(name, ranges));
  return MappedBytes::of(copies_.get(), found->place.offset, found->place.size);
}

Result<MappedBytes> PinnedFolder::map(std::string_view name) {
  if (large_files_ == LargeFiles::kCopied) return copy(name, {});
  const HeldFile& file = *TRY(hold(name));
  const UniqueFd fd = TRY(file.descriptor());
  return MappedBytes::of(fd.get(), 0, file.size());
}

Result<const HeldFile*> PinnedFolder::hold(std::string_view name) {
  if (const auto found = large_.find(name); found != large_.end()) return &found->second.file;
  RELIGHT_CHECK(!is_sealed_);
  HeldFile file = TRY(HeldFile::open(root_ / name));
  if (file.let_go_if_crowded()) ++let_go_;
  const HeldFile::Stamp stamp = file.first_stamp();
  return &large_.emplace(name, Large{std::move(file), stamp}).first->second.file;
}

Result<const FolderManifest::Copy*> PinnedFolder::add_copy(std::string_view name,
                                                           std::span<const ByteRange> ranges) {
  RELIGHT_CHECK(!is_sealed_);
  FolderManifest::Copy copy{.name = std::string(name), .ranges = {ranges.begin(), ranges.end()}};
  std::optional<HeldFile> briefly_held;
  const HeldFile& file =
      ranges.empty() ? briefly_held.emplace(TRY(HeldFile::open(root_ / name))) : *TRY(hold(name));
  const ByteRange all{0, file.size()};
  if (ranges.empty()) {
    ranges = std::span(&all, 1);
    if (all.size > 64 * kMiB && std::cmp_greater(all.size, memory_limits().available / 2)) {
      return configuration_error("{} has {} MiB, which is more than half of the free memory.",
                                 file.path().string(), all.size / kMiB);
    }
  }

  if (!copies_) copies_ = TRY(create_shared_memory("files", 0));
  if (!manifest_.copies.empty()) {
    const ByteRange last = manifest_.copies.back().place;
    copy.place.offset = round_up(last.offset + last.size, kCopyAlignment);
  }
  const auto append = [&](std::string_view piece) -> Result<void> {
    const auto end = static_cast<off_t>(copy.place.offset + copy.place.size);
    if (::pwrite(copies_.get(), piece.data(), piece.size(), end) != std::ssize(piece)) {
      return errno_error("copy " + file.path().string());
    }
    copy.place.size += piece.size();
    return {};
  };
  for (const ByteRange& range : ranges) copy.digest = TRY(file.read(range, copy.digest, append));
  if (TRY(file.stamp()) != file.first_stamp()) return changed_while_read(file);
  return &manifest_.copies.emplace_back(std::move(copy));
}

Result<void> PinnedFolder::seal() {
  if (is_sealed_) return {};
  ReadingProgress progress;
  return finish(progress);
}

Result<void> PinnedFolder::finish(ReadingProgress& progress) {
  std::vector<const HeldFile*> files;
  files.reserve(large_.size());
  for (const auto& [name, large] : large_) files.push_back(&large.file);
  const std::vector<uint64_t> digests = TRY(digest_files(files, progress));
  for (auto& [name, large] : large_) {
    if (TRY(large.file.stamp()) != large.stamp) return changed_while_read(large.file);
    large.read_at = Time::clock::now();
    manifest_.held.push_back({name, large.file.size(), digests[manifest_.held.size()]});
  }
  if (let_go_ > 0) {
    log::warning(
        "The limit of {} open files leaves no room to hold {} of the files in {}. If one of those "
        "is deleted or replaced, a lost keeper ends the server. Raise `ulimit -n`.",
        ::getdtablesize(), let_go_, path());
  }
  is_sealed_ = true;
  return {};
}

Result<void> PinnedFolder::follow(const FolderManifest& original, ReadingProgress& progress) {
  const std::scoped_lock lock(mutex_);
  if (is_sealed_) return {};
  root_ = without_links(original.path);
  manifest_ = {.id = original.id, .path = original.path, .searches = original.searches};
  large_.clear();
  let_go_ = 0;

  const auto differs = [&](const std::string& name) {
    return configuration_error(
        "{} on this host is not the file that the front opened. Give every host the same files.",
        (root_ / name).string());
  };
  for (const FolderManifest::Held& held : original.held) {
    if (TRY(hold(held.name))->size() != held.size) return differs(held.name);
  }
  for (const FolderManifest::Copy& copy : original.copies) {
    if (*TRY(add_copy(copy.name, copy.ranges)) != copy) return differs(copy.name);
    progress.bytes += copy.place.size;
  }
  TRY(finish(progress));
  const auto [ours, theirs] = std::ranges::mismatch(manifest_.held, original.held);
  is_sealed_ = ours == manifest_.held.end();
  if (!is_sealed_) return differs(ours->name);
  return {};
}

Result<void> PinnedFolder::verify(Time read_since, ReadingProgress& progress) {
  const std::scoped_lock lock(mutex_);
  std::vector<const HeldFile*> files;
  std::vector<std::pair<const FolderManifest::Held*, HeldFile::Stamp>> doubts;
  for (const FolderManifest::Held& held : manifest_.held) {
    Large& large = large_.at(held.name);
    const HeldFile::Stamp stamp = TRY(large.file.stamp());
    if (stamp.size != held.size) {
      large.is_intact = false;
      large.stamp = stamp;
    } else if (stamp != large.stamp || (large.is_intact && large.read_at < read_since)) {
      files.push_back(&large.file);
      doubts.emplace_back(&held, stamp);
    }
  }
  const std::vector<uint64_t> digests = TRY(digest_files(files, progress));
  for (size_t i = 0; i < doubts.size(); ++i) {
    const auto& [held, stamp] = doubts[i];
    Large& large = large_.at(held->name);
    large.stamp = stamp;
    large.read_at = Time::clock::now();
    large.is_intact = digests[i] == held->digest;
  }
  for (const auto& [name, large] : large_) {
    if (large.is_intact) continue;
    return configuration_error(
        "{} has been overwritten since the server started, so the model that it was serving "
        "cannot be loaded again. Restart the server to serve what is there now.",
        large.file.path().string());
  }
  return {};
}

Result<UniqueFd> PinnedFolder::lend_copies() const {
  UniqueFd copy(::fcntl(copies_.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy && copies_) return errno_error("lend " + path());
  return copy;
}

Result<UniqueFd> PinnedFolder::lend(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const Large& large = large_.at(name);
  const Result<HeldFile::Stamp> stamp = large.file.stamp();
  if (!stamp && stamp.error().kind != ErrorKind::kConfiguration) return stamp.error();
  if (!large.is_intact || !stamp || *stamp != large.stamp) return UniqueFd();
  return large.file.descriptor();
}

bool matches_any(std::span<const std::string> patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return ::fnmatch(pattern.c_str(), name.c_str(), FNM_PATHNAME) == 0;
  });
}

uint64_t digest_of(std::span<const std::shared_ptr<PinnedFolder>> folders) {
  std::set<std::string> lines;
  for (const auto& folder : folders) {
    for (const FolderManifest::Copy& copy : folder->manifest().copies) {
      if (copy.ranges.empty()) lines.insert(fmt::format("{} {:x}\n", copy.name, copy.digest));
    }
    for (const FolderManifest::Held& held : folder->manifest().held) {
      lines.insert(fmt::format("{} {:x}\n", held.name, held.digest));
    }
  }
  uint64_t all = 0;
  for (const std::string& line : lines) all = digest_bytes(line, all);
  return all;
}

}  // namespace relight
