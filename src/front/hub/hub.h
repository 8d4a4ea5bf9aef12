#pragma once

// Finds a model's folder: on disk, in the Hugging Face cache, or by downloading into that cache.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace relight::hub {

// Which of a repository's files to fetch.
enum class Contents : uint8_t {
  kModel,      // Configs, tokenizer, templates, pooling and safetensors weights.
  kTokenizer,  // The same without weights.
  kAdapter,    // A PEFT adapter's config and weights.
};

struct Source {
  std::string name;                 // A folder, or a repository such as "org/model".
  std::string revision;             // A branch, tag or commit. Empty is "main".
  std::string download_dir;         // Replaces the cache that the environment names.
  std::string token;                // Replaces the token that the environment names.
  std::vector<std::string> hidden;  // Patterns of files to treat as absent.
};

// Judges a snapshot by its small files.
using Check = std::function<Result<void>(const std::filesystem::path& snapshot)>;

// A folder is returned as it is. For a repository the hub is asked where the branch or tag now
// points, unless it is out of reach and the files are cached. This blocks while it downloads, with
// progress on standard error, and downloads no weight unless `check` passes.
Result<std::filesystem::path> fetch(const Source& source, Contents contents,
                                    const Check& check = {});

}  // namespace relight::hub
