#pragma once

#include <span>

#include "worker/backend/communicator.h"
#include "worker/backend/cpu/context.h"

namespace relight::backend::cpu {

// Sums over the tensor-parallel ranks, in rank order.
class Reducer {
 public:
  Reducer(Context& context, Communicator* communicator)
      : context_(context), communicator_(communicator) {}

  Result<void> allocate();
  void all_reduce(std::span<float> values);

 private:
  Context& context_;
  Communicator* communicator_;
  float* gathered_ = nullptr;
};

}  // namespace relight::backend::cpu
