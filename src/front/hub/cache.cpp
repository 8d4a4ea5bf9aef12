#include "front/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>

#include "common/base/files/file.h"
#include "common/base/json.h"
#include "common/base/logging/log.h"
#include "front/hub/json_fields.h"

namespace relight::hub {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kListingVersion = 1;

std::string folder_name(std::string_view repo) {
  std::string name = fmt::format("models--{}", repo);
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return name;
}

Result<void> make_parent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (!error) return {};
  return configuration_error(
      "Cannot create {}: {}. Name a writable cache with HF_HOME or --download-dir.",
      path.parent_path().string(), error.message());
}

Result<void> write(const fs::path& path, std::string_view contents) {
  TRY(make_parent(path));
  return replace_file(path, contents);
}

}  // namespace

RepoCache::RepoCache(const fs::path& root, std::string_view repo)
    : folder_(root / folder_name(repo)), locks_(root / ".locks" / folder_name(repo)) {}

fs::path RepoCache::snapshot(std::string_view commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path RepoCache::blob(const FileInfo& file) const {
  return folder_ / "blobs" / file.blob_name();
}

fs::path RepoCache::partial_blob(const FileInfo& file) const { return blob(file) += ".incomplete"; }

std::optional<std::string> RepoCache::commit_of(std::string_view revision) const {
  if (is_hash(revision)) return std::string(revision);
  Result<std::string> commit = read_file(folder_ / "refs" / revision);
  if (commit && commit->ends_with('\n')) commit->pop_back();
  if (!commit || !is_hash(*commit)) return std::nullopt;
  return *commit;
}

Result<void> RepoCache::remember_commit(std::string_view revision, std::string_view commit) const {
  if (commit_of(revision) == commit) return {};
  return write(folder_ / "refs" / revision, commit);
}

std::optional<Listing> RepoCache::listing(std::string_view commit) const {
  const Result<json::object> stored =
      read_json_object(folder_ / "trees" / fmt::format("{}.json", commit));
  if (!stored || integer_field(*stored, "format_version") != kListingVersion) return std::nullopt;
  Listing listing;
  for (const json::key_value_pair& file : object_field(*stored, "files")) {
    if (!file.value().is_object()) return std::nullopt;
    const json::object& entry = file.value().get_object();
    FileInfo info{integer_field(entry, "size"), text_field(entry, "blob_id"),
                  text_field(entry, "lfs_sha256")};
    if (!is_well_formed(file.key(), info)) return std::nullopt;
    listing.emplace(file.key(), std::move(info));
  }
  return listing;
}

Result<void> RepoCache::remember_listing(std::string_view commit, const Listing& listing) const {
  json::object files;
  for (const auto& [path, info] : listing) {
    json::object& entry = files[path].emplace_object();
    entry["size"] = info.size;
    entry["blob_id"] = info.git_sha1;
    if (info.lfs_sha256.empty()) continue;
    entry["lfs_sha256"] = info.lfs_sha256;
    entry["lfs_size"] = info.size;
  }
  return write(
      folder_ / "trees" / fmt::format("{}.json", commit),
      to_json(json::object{{"format_version", kListingVersion}, {"files", std::move(files)}}));
}

bool RepoCache::known_absent(std::string_view commit, std::string_view path) const {
  std::error_code ignored;
  return fs::exists(folder_ / ".no_exist" / commit / path, ignored);
}

Result<UniqueFd> RepoCache::lock(const FileInfo& file) const {
  const fs::path path = locks_ / (file.blob_name() + ".lock");
  TRY(make_parent(path));
  TRY(make_parent(blob(file)));
  UniqueFd lock(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
  if (!lock) return errno_error("open " + path.string());
  // Some network file systems have no locks. The checksum still guards the result.
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return lock;
  if (!file.lfs_sha256.empty())
    log::info("Waiting for another process, which holds {}.", path.string());
  if (TEMP_FAILURE_RETRY(::flock(lock.get(), LOCK_EX)) != 0)
    return errno_error("lock " + path.string());
  return lock;
}

Result<void> RepoCache::link(std::string_view commit, std::string_view path,
                             const FileInfo& file) const {
  const fs::path place = snapshot(commit) / path;
  TRY(make_parent(place));
  std::error_code error;
  if (fs::exists(place, error)) return {};
  fs::remove(place, error);  // A link whose blob is gone.
  fs::create_symlink(blob(file).lexically_relative(place.parent_path()), place, error);
  if (error) {  // Some mounted volumes have no links. A copy counts as whole once it has its name.
    const fs::path draft = partial_blob(file);
    fs::copy_file(blob(file), draft, fs::copy_options::overwrite_existing, error);
    if (!error) fs::rename(draft, place, error);
  }
  if (!error) return {};
  return make_error(ErrorKind::kSystem, "Cannot create {}: {}.", place.string(), error.message());
}

}  // namespace relight::hub
