#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "front/text/chat.h"
#include "front/text/tokenizer.h"

namespace relight::text {

// A prompt whose special tokens stand apart from its texts, so that no text can pass for one.
struct SeparatedPrompt {
  struct Piece {
    size_t end = 0;            // In `text`.
    Token special = kNoToken;  // Otherwise the piece is tokenized, on its own.
  };

  std::string text;
  std::vector<Piece> pieces;

  // Of the bytes `kept`, which lie in `text`.
  Result<std::vector<Token>> encode(const Tokenizer& tokenizer, std::string_view kept) const;
};

// Builds prompts as mistral-common does, which uses no template. It may be used from any thread.
class MistralPrompts {
 public:
  static bool are_for(const Tokenizer& tokenizer);

  MistralPrompts(Tokenizer tokenizer, json::object default_kwargs);

  Result<SeparatedPrompt> build(const Chat& chat) const;

 private:
  class Writer;

  Tokenizer tokenizer_;
  json::object default_kwargs_;
};

}  // namespace relight::text
