#pragma once

#include <vector>

#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/linear.h"
#include "worker/backend/cpu/matmul.h"

namespace relight::backend::cpu {

// A mixture of experts, as one matrix product for each expert over the rows that chose it.
class Mixture final : public ExpertOperations {
 public:
  Mixture(Context& context, Multiplier& multiplier, Linear& linear, Reducer& reducer)
      : context_(context), multiplier_(multiplier), linear_(linear), reducer_(reducer) {}

  // How many pairs of a row and an expert one pass takes.
  static int64_t pass_capacity(const BackendConfig& config);

  Result<void> allocate(const WeightStore& store);
  void mix(Activations out, Activations in, const Experts& experts) override;

 private:
  void apply(Rows out, Rows in, int64_t rows, const Experts& experts);
  void route(Rows in, int64_t rows, const Experts& experts);
  // Lists the rows of as many experts as make a pass, from `first`, and returns the next expert.
  int64_t plan_pass(int64_t first, Rows in, int64_t rows, const Experts& experts);
  void run_pass(int64_t rows);
  void add_shared_expert(Rows in, int64_t rows, const Experts& experts);

  Context& context_;
  Multiplier& multiplier_;
  Linear& linear_;
  Reducer& reducer_;

  Rows shares_;  // For each row and expert. Negative if the row did not choose it.
  Rows wide_;    // Each pair's gated values.
  Rows narrow_;  // Each pair's output.
  Rows sums_;
  int64_t widest_gated_ = 0;

  std::vector<int32_t> pair_rows_;
  std::vector<float> pair_shares_;
  std::vector<Product> ups_;
  std::vector<Product> downs_;
};

}  // namespace relight::backend::cpu
