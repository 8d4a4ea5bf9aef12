#pragma once

#include <span>
#include <vector>

#include "worker/backend/communicator.h"
#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/operations/linear.h"
#include "worker/backend/cpu/operations/sampler.h"

namespace relight::backend::cpu {

// Computes logits for a bounded number of draws at a time, and samples from them.
class OutputHead {
 public:
  OutputHead(Context& context, Linear& linear, Communicator* communicator)
      : context_(context), linear_(linear), communicator_(communicator) {}

  Result<void> allocate();
  // Empty on all but the first tensor-parallel rank.
  std::vector<Drawn> sample(Activations hidden, const Head& head, std::span<const Draw> draws);

 private:
  void gather_logits(int64_t rows);

  Context& context_;
  Linear& linear_;
  Communicator* communicator_;
  int64_t most_rows_ = 0;
  Rows logits_;
  Rows shard_;  // This rank's logits: `logits_` itself if it is alone.
  float* all_shards_ = nullptr;
  std::vector<Sampler> samplers_;
  std::vector<int32_t> picks_;
};

}  // namespace relight::backend::cpu
