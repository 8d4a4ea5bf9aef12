#pragma once

// Mistral's own files, translated to what transformers would have saved.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/json.h"
#include "common/base/result.h"
#include "common/checkpoint/configs/fields.h"

namespace relight::checkpoint {

inline constexpr std::string_view kMistralConfigFile = "params.json";

// The config.json that params.json amounts to.
Result<json::object> read_mistral_config(const Folder& folder);

bool is_mistral_weights_file(std::string_view name);

// Of safetensors that no index names, those that make up the model once: Mistral's if there are no
// others, and its one file rather than its shards.
std::vector<std::string> choose_weights_files(std::vector<std::string> names);

// transformers' name for a tensor of such a file. Empty for one that only pictures need.
std::string name_from_mistral(std::string_view name);

// The `interleaved_rows` of the matrices that `TensorStore::has_rotary_pairs` names.
int64_t rows_of_rotary_head(const Fields& config);

}  // namespace relight::checkpoint
