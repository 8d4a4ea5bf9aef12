#pragma once

// The files of a repository at one commit, and which of them Relight reads.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "front/hub/hub.h"

namespace relight::hub {

struct FileInfo {
  int64_t size = 0;
  std::string git_sha1;
  std::string lfs_sha256;  // Empty for a small file, which git holds itself.

  const std::string& blob_name() const { return lfs_sha256.empty() ? git_sha1 : lfs_sha256; }
};

using Listing = std::map<std::string, FileInfo, std::less<>>;

// These guard every name from the hub that becomes a path.
bool is_hash(std::string_view text);
bool stays_inside(std::string_view path);
bool is_well_formed(std::string_view path, const FileInfo& info);

// The file that says what a repository is.
std::string_view config_file(Contents contents);

// Or Mistral's file that does the same.
bool has_config(const Listing& listing, Contents contents);
// The file that the vocabulary is read from, and any that goes with it.
std::vector<std::string> vocabulary_files(const Listing& listing);

// Mistral's repositories hold each thing twice. These name Mistral's own file only where
// transformers' is absent.
std::vector<std::string> small_files(const Listing& listing, Contents contents);

// Empty if there are no safetensors. It reads the index of shards from `snapshot`.
std::vector<std::string> weight_files(const Listing& listing, Contents contents,
                                      const std::filesystem::path& snapshot);

// False if there is an index that names a shard which the listing lacks.
bool has_every_shard(const Listing& listing, const std::filesystem::path& snapshot);

}  // namespace relight::hub
