#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "common/base/sampling.h"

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

// Passes on as much of a drafter's guess as is likely to be accepted. A guess that is held back is
// still compared with what followed, which costs the model nothing, so drafting resumes as soon as
// it would pay.
class PacedDrafter {
 public:
  explicit PacedDrafter(std::unique_ptr<Drafter> drafter) : drafter_(std::move(drafter)) {}

  std::vector<Token> propose(std::span<const Token> tokens, int32_t limit);

 private:
  void judge_last_guess(std::span<const Token> tokens);

  std::unique_ptr<Drafter> drafter_;
  std::vector<Token> guess_;
  size_t guessed_at_ = 0;
  double accuracy_ = 0.5;  // Of recent guessed tokens whose predecessors were right.
};

}  // namespace relight::core
