#pragma once

#include <vector>

#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/operations/linear.h"
#include "worker/backend/cpu/operations/matmul.h"
#include "worker/backend/cpu/operations/routing.h"

namespace relight::backend::cpu {

// A mixture of experts, as one matrix product for each expert over the rows that chose it.
class Mixture final : public ExpertOperations {
 public:
  Mixture(Context& context, Multiplier& multiplier, Linear& linear, Reducer& reducer)
      : context_(context), multiplier_(multiplier), linear_(linear), reducer_(reducer) {}

  // How many pairs of a row and an expert one pass may take.
  static int64_t pass_capacity(const BackendConfig& config);

  Result<void> allocate(const WeightStore& store);
  void mix(Activations out, Activations in, const Experts& experts) override;

 private:
  void apply(Rows out, Rows in, int64_t rows, const Experts& experts);
  void route(Rows in, int64_t rows, const Router& router);
  void sort_by_expert(int32_t top_k);
  void run_pass(int64_t first_expert, int64_t end_expert, Rows in, int64_t rows,
                const Experts& experts);
  void add_shared_expert(Rows in, int64_t rows, const Experts& experts);

  Context& context_;
  Multiplier& multiplier_;
  Linear& linear_;
  Reducer& reducer_;

  Rows logits_;     // For each row and expert.
  Rows standings_;  // For each thread and expert.
  Rows wide_;       // Each pair's activated values.
  Rows narrow_;     // Each pair's output.
  Rows sums_;

  std::vector<Choice> choices_;  // Row by row.
  // The same, expert by expert.
  std::vector<int32_t> first_pairs_;
  std::vector<int32_t> pair_rows_;
  std::vector<float> pair_shares_;
  std::vector<Product> ups_;
  std::vector<Product> downs_;
};

}  // namespace relight::backend::cpu
