#pragma once

// Vocabularies in tiktoken's manner: strings of bytes, of which the one ranked lowest merges first.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::text {

// The tokenizer.json that one amounts to. `tokens` are in base 64, by rank, and their ids count
// from `first_id`. `others` has the ids of any more, and `pattern` finds the words.
Result<json::object> ranked_tokenizer(const std::vector<std::string_view>& tokens, int64_t first_id,
                                      json::object others, std::string_view pattern);

// Kimi's tiktoken.model, whose other settings are in the code that comes with it. The added tokens
// that `config` leaves out are put there.
Result<json::value> read_kimi_vocabulary(const Folder& folder, json::object& config);

// The merges of byte-pair encoding that make each of `tokens` in turn, of two others.
json::array merges_in_order(const std::vector<std::string>& tokens);

}  // namespace relight::text
