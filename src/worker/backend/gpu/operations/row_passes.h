#pragma once

#include "worker/backend/gpu/context.h"
#include "worker/backend/gpu/operations/sampler.h"

namespace relight::backend::gpu {

class RowPasses final : public RowOperations {
 public:
  // The sampler has the tokens that the host has not yet read.
  RowPasses(Context& context, Sampler& sampler, Linear& linear, const Adapters& adapters)
      : context_(context), sampler_(sampler), linear_(linear), adapters_(adapters) {}

  void embed(Activations hidden, Activations residual, const Weight& table, float scale) override;
  void add_positions(Activations hidden, const Weight& table, Vector second_type) override;
  void add_norm(Activations hidden, Activations residual, const Norm& norm, Join join) override;
  void norm_into(Activations out, Activations in, const Norm& norm) override;
  void add(Activations sum, Activations term, float scale) override;
  void multiply(Activations product, Activations factor) override;
  void copy_into(Activations out, int32_t first_column, Activations in) override;
  void copy_row(Activations out, int32_t row, Activations in, int32_t from) override;

 private:
  AdaptedNorm adapted(const Norm& norm) const;

  Context& context_;
  Sampler& sampler_;
  Linear& linear_;
  const Adapters& adapters_;
};

}  // namespace relight::backend::gpu
