#pragma once

#include <string_view>

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::text {

// The tokenizer.json that a SentencePiece model amounts to, if it is of Mistral's and Llama's kind:
// byte-pair encoding that falls back on bytes, and changes nothing but spaces. Its "added_tokens"
// have only a "content" and "special". The caller puts a space before each text: the library would
// put one after each added token too. An error's message is a clause.
Result<json::object> sentencepiece_tokenizer(std::string_view model);

}  // namespace relight::text
