#pragma once

#include "worker/backend/operands.h"

namespace relight::backend {

class ExpertOperations {
 public:
  virtual ~ExpertOperations() = default;

  // Sums over the tensor-parallel ranks, which each hold a slice of every expert. `out` may be
  // `in`.
  virtual void mix(Activations out, Activations in, const Experts& experts) = 0;
};

}  // namespace relight::backend
