#pragma once

#include "worker/backend/gpu/storage/adapters.h"
#include "worker/backend/gpu/storage/weights.h"

namespace relight::backend::gpu {

// Products with one matrix, in any encoding, with their adapters, bias and activation.
class Linear final : public ProductOperations {
 public:
  Linear(Context& context, const Adapters& adapters) : context_(context), adapters_(adapters) {}

  Result<void> reserve(const Weights& weights);

  void linear(Activations out, Activations in, const Weight& weight,
              Activation activation) override;
  void gated_linear(Activations out, Activations in, const Weight& gate_up,
                    Activation activation) override;
  void linear_all_reduce(Activations out, Activations in, const Weight& weight) override;

  void apply(Rows out, Rows in, const PackedWeight& weight, Activation activation,
             const Step& step);
  void apply_gated(Rows out, Rows in, const PackedWeight& weight, Activation activation,
                   const Step& step);

  // Adds the adapters' updates to what was embedded.
  void update_embeddings(const Embedding& embedding, const WeightChanges& changes);

  // For rows that are not the step's, and so have their own tiles of adapters.
  void project(Rows out, Rows in, const PackedWeight& weight, int32_t count,
               const Grouping& adapters);
  // Without adapters, and with sums that do not depend on `count`.
  void project_alike(Rows out, Rows in, const Matrix& matrix, int32_t count);

 private:
  // `wanted` gives the output, the activation and the gating.
  void apply_through(Rows sums, const Epilogue& wanted, Rows in, const PackedWeight& weight,
                     const Step& step);

  Product in_order(Rows out, Rows in, const Matrix& matrix, int32_t count);
  void adapt(Rows out, Rows in, const WeightChanges& changes, const Grouping& tiles);
  Rows low_rank() const;
  void expand(Rows out, const WeightChanges::Update& update, Grouping tiles);
  void finish(const Epilogue& epilogue, int32_t count);

  Context& context_;
  const Adapters& adapters_;
  DeviceBuffer gate_and_up_;
  DeviceBuffer arranged_;
  DeviceBuffer low_rank_;
};

}  // namespace relight::backend::gpu
