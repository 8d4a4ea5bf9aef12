#pragma once

#include <cstdint>
#include <vector>

#include "common/base/sampling.h"

namespace relight::core {

// Recent guesses whose predecessors were right, the older counting for less.
struct Tally {
  double right = 0;
  double tried = 0;

  // The chance that the next is right, if `weight` more had been right at the rate `prior`.
  double rate(double prior, double weight) const {
    return (right + prior * weight) / (tried + weight);
  }
  void fade(double factor) {
    right *= factor;
    tried *= factor;
  }
};

// One sequence's dealings with the draft network.
struct Guesses {
  std::vector<Token> tokens;  // At what follows its committed ones.
  // Under a grammar: the mask after each of them, as far as the grammar allows them.
  std::vector<TokenMask> masks;

  Tally tally;
  int32_t allotted = 0;  // How many more it should ask for with its next row.
  bool ordered = false;  // Its latest row has work for the network.
};

}  // namespace relight::core
