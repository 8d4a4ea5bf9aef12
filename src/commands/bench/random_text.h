#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "front/text/tokenizer.h"

namespace relight::bench {

// Makes text of a given length in tokens. Random tokens would not do: decoded and encoded again,
// neighbours merge and broken characters multiply.
class RandomText {
 public:
  explicit RandomText(text::Tokenizer tokenizer);

  // `start`, and random words up to `length` tokens in all, not counting those that a model adds.
  Result<std::string> extend(const std::string& start, int32_t length,
                             std::mt19937_64& random) const;

 private:
  text::Tokenizer tokenizer_;
  std::vector<std::string> words_;  // Each is a token: a space, and then letters.
};

}  // namespace relight::bench
