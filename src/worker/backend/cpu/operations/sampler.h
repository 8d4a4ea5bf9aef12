#pragma once

#include <span>
#include <vector>

#include "worker/backend/batch.h"
#include "worker/backend/cpu/context.h"

namespace relight::backend::cpu {

// Turns one row of logits into what its draw asks for. Each thread has its own.
class Sampler {
 public:
  static Result<Sampler> create(Context& context);

  // It may change `logits`.
  Drawn draw(float* logits, const Draw& draw);

 private:
  Sampler(const Context& context, float* memory);

  // Returns the logits to sample from: `logits` itself, or the edited copy.
  float* edit(float* logits, const Draw& draw);
  // Fills `weights_`, and returns the least weight that passes the filters.
  float weigh(const float* logits, float largest, const SamplingParams& params);
  // The weight at which the `measure` of all the weights from the largest down reaches `target`.
  template <typename Measure>
  float weight_at(double target, float least, Measure measure);
  // Fills `run_sums_` with the sums of the weights that are at least `least`.
  double sum_weights(float least);
  Token pick(float least, float uniform);
  ScoredToken score(const float* logits, Token token, int32_t count, bool as_logprobs);
  int64_t next_at_least(const float* values, int64_t from, float least) const;

  const RowKernels& kernels_;
  LogprobsMode mode_;
  int64_t size_;
  float* edited_;
  float* weights_;
  float* candidates_;
  std::vector<float> run_sums_;
};

}  // namespace relight::backend::cpu
