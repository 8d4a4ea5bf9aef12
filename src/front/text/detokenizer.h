#pragma once

#include <span>
#include <string>

#include "common/base/sampling.h"
#include "front/text/tokenizer.h"

namespace relight::text {

// Turns a reply's tokens into text as they come, in constant time a token. A copy carries on from
// the same point.
class Detokenizer {
 public:
  struct Options {
    bool skip_special_tokens = true;
    bool spaces_between_special_tokens = true;
    std::span<const Token> kept_tokens;  // Never skipped. They must outlive the detokenizer.
  };

  // The prompt's tail decides whether the first token keeps its leading space, and may hold the
  // start of a character.
  Detokenizer(Tokenizer tokenizer, std::span<const Token> prompt, Options options);

  // The whole characters that `token` completes.
  std::string push(Token token);
  // At the end of the reply: U+FFFD if it stopped inside a character, else nothing.
  std::string flush();

 private:
  Tokenizer tokenizer_;
  Options options_;
  std::string unfinished_;  // The first bytes of a character.
  bool at_start_ = true;
  bool after_added_token_ = false;
};

}  // namespace relight::text
