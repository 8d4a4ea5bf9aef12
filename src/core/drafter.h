#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/sampling.h"

namespace relight::core {

// Guesses how one sequence goes on. A wrong guess costs time and changes nothing.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // At most `limit` tokens. Each call's `tokens` extend those of the call before.
  virtual std::vector<Token> propose(std::span<const Token> tokens, int32_t limit) = 0;
};

// Finds the longest earlier occurrence of the last `min_ngram` to `max_ngram` tokens, and guesses
// what followed it.
std::unique_ptr<Drafter> make_ngram_drafter(int32_t min_ngram, int32_t max_ngram);

// Asks a drafter for as much as has lately been accepted, and rests it for twice as long after each
// draft that was wrong from its first token.
class PacedDrafter {
 public:
  PacedDrafter(std::unique_ptr<Drafter> drafter, int32_t max_tokens);

  std::vector<Token> propose(std::span<const Token> tokens, int32_t limit);
  void on_verified(int32_t drafted, int32_t accepted);

 private:
  std::unique_ptr<Drafter> drafter_;
  int32_t max_tokens_;
  int32_t tokens_;
  int32_t next_rest_ = 1;  // In steps.
  int32_t rest_ = 0;
};

}  // namespace relight::core
