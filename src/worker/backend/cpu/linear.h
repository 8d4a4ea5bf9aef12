#pragma once

#include <vector>

#include "worker/backend/cpu/collectives.h"
#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/matmul.h"
#include "worker/backend/cpu/weights.h"

namespace relight::backend::cpu {

// Multiplies rows of the batch by a weight, with the updates of each row's adapter.
class Linear final : public ProductOperations {
 public:
  Linear(Context& context, Multiplier& multiplier, Reducer& reducer)
      : context_(context), multiplier_(multiplier), reducer_(reducer) {}

  Result<void> allocate(const WeightStore& store);

  void linear(Activations out, Activations in, const Weight& weight,
              Activation activation) override;
  void gated_linear(Activations out, Activations in, const Weight& gate_up,
                    Activation activation) override;
  void linear_all_reduce(Activations out, Activations in, const Weight& weight) override;

  // `in` holds the batch's rows, or picks among them.
  void apply(Rows out, Rows in, int64_t rows, const Weight& weight,
             Activation activation = Activation::kNone);

 private:
  // Returns no rows if no adapter applies.
  Rows sum_updates(Rows in, int64_t rows, const PackedWeight& weight);
  // Lists the products for each run of rows whose adapter has an `nth` update of the weight.
  void list_updates(Rows in, int64_t rows, const PackedWeight& weight, int nth, Rows sums);

  Context& context_;
  Multiplier& multiplier_;
  Reducer& reducer_;
  Rows low_rank_;
  float* sums_ = nullptr;
  std::vector<Product> shrinks_;
  std::vector<Product> expansions_;
};

}  // namespace relight::backend::cpu
