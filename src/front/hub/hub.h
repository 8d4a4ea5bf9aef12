#pragma once

// Finds a model's folder: on disk, in the Hugging Face cache, or by downloading into that cache.

#include <cstdint>
#include <filesystem>
#include <string>

#include "common/base/result.h"

namespace relight::hub {

// Which of a repository's files to fetch.
enum class Contents : uint8_t {
  kModel,      // Configs, tokenizer, templates, pooling and safetensors weights.
  kTokenizer,  // The same without weights.
  kAdapter,    // A PEFT adapter's config and weights.
};

struct Source {
  std::string name;          // A folder, or a repository such as "org/model".
  std::string revision;      // A branch, tag or commit. Empty is "main".
  std::string download_dir;  // Replaces the cache that the environment names.
  std::string token;         // Replaces the token that the environment names.
};

// A folder is returned as it is. A repository whose files are all cached is returned without a
// request to the hub; otherwise this blocks while it downloads, with progress on standard error.
Result<std::filesystem::path> fetch(const Source& source, Contents contents);

}  // namespace relight::hub
