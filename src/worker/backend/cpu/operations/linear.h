#pragma once

#include <vector>

#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/operations/collectives.h"
#include "worker/backend/cpu/operations/matmul.h"
#include "worker/backend/cpu/storage/adapters.h"
#include "worker/backend/cpu/storage/weights.h"

namespace relight::backend::cpu {

// Multiplies rows of the batch by a weight, with the changes of each row's adapter.
class Linear final : public ProductOperations {
 public:
  Linear(Context& context, Multiplier& multiplier, Reducer& reducer, const AdapterStore& adapters)
      : context_(context), multiplier_(multiplier), reducer_(reducer), adapters_(adapters) {}

  Result<void> allocate(const WeightStore& store);

  void linear(Activations out, Activations in, const Weight& weight,
              Activation activation) override;
  void gated_linear(Activations out, Activations in, const Weight& gate_up,
                    Activation activation) override;
  void linear_all_reduce(Activations out, Activations in, const Weight& weight) override;

  // `in` holds the batch's rows, or picks among them.
  void apply(Rows out, Rows in, int64_t rows, const Weight& weight,
             Activation activation = Activation::kNone);
  // Adds the adapters' updates to what `embed` read from `table`, whose first row is for `first`.
  void update_embeddings(Rows hidden, const Weight& table, Token first, float scale);

 private:
  // Neighbouring rows whose adapter changes the weight at hand.
  struct Run {
    int64_t begin = 0;
    int64_t size = 0;
    const WeightChanges* changes = nullptr;
  };

  void find_runs(Rows in, int64_t rows, AdaptedWeight target);
  void apply_adapted(Product product, const Weight& weight);
  // Returns no rows if no run has an update.
  Rows sum_updates(const Product& product);
  void replace_outputs(const Product& product, const WeightChanges& changes);

  Context& context_;
  Multiplier& multiplier_;
  Reducer& reducer_;
  const AdapterStore& adapters_;

  Rows low_rank_;
  int64_t capacity_ = 0;  // Of each of the next two.
  float* sums_ = nullptr;
  float* replaced_ = nullptr;
  std::vector<Run> runs_;
  std::vector<Product> shrinks_;
  std::vector<Product> expansions_;
  std::vector<int32_t> members_;
  std::vector<int32_t> picks_;
};

}  // namespace relight::backend::cpu
