#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/base/unique_fd.h"
#include "front/hub/listing.h"

namespace relight::hub {

// One repository's folder in the cache, laid out and locked as huggingface_hub does it.
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& root, std::string_view repo);

  std::filesystem::path snapshot(std::string_view commit) const;
  std::filesystem::path blob(const FileInfo& file) const;
  std::filesystem::path partial_blob(const FileInfo& file) const;

  std::optional<std::string> commit_of(std::string_view revision) const;
  Result<void> remember_commit(std::string_view revision, std::string_view commit) const;

  std::optional<Listing> listing(std::string_view commit) const;
  Result<void> remember_listing(std::string_view commit, const Listing& listing) const;
  // Whether another client has recorded that the commit lacks this file.
  bool known_absent(std::string_view commit, std::string_view path) const;

  // Waits for any other process that writes this blob. Closing the file unlocks it.
  Result<UniqueFd> lock(const FileInfo& file) const;
  Result<void> link(std::string_view commit, std::string_view path, const FileInfo& file) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace relight::hub
