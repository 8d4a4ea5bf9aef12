#pragma once

#include <vector>

#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/operations/matmul.h"

namespace relight::backend::cpu {

// Multiplies each head of a row by a matrix of its own.
class HeadMultiplier {
 public:
  HeadMultiplier(Context& context, Multiplier& multiplier)
      : context_(context), multiplier_(multiplier) {}

  void apply(Rows out, Rows in, int64_t rows, const PackedWeight& weight);

 private:
  Context& context_;
  Multiplier& multiplier_;
  std::vector<Product> products_;
};

}  // namespace relight::backend::cpu
