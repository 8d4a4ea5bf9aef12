#pragma once

// Checkpoints from before tokenizer.json hold only a vocabulary, and leave the rest to the class
// that transformers loads it with. Each of these gives the tokenizer.json that the class amounts
// to.

#include <string_view>

#include "common/base/files/folder.h"
#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::text {

// vocab.json and merges.txt. `family` is the start of the class's name: "GPT2" or "Qwen2".
Result<json::value> read_byte_level_vocabulary(const Folder& folder, std::string_view family,
                                               const json::object& config);

// BERT's vocab.txt.
Result<json::value> read_word_piece_vocabulary(const Folder& folder, const json::object& config);

// A post-processor that puts the tokens of two roles around a text. A role may be empty.
Result<json::value> frame_text(std::string_view before, std::string_view after,
                               const json::object& config, const json::object& vocabulary);

}  // namespace relight::text
