#pragma once

#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/operations/collectives.h"
#include "worker/backend/cpu/operations/linear.h"

namespace relight::backend::cpu {

class RowPasses final : public RowOperations {
 public:
  RowPasses(Context& context, Reducer& reducer, Linear& linear, const AdapterStore& adapters)
      : context_(context), reducer_(reducer), linear_(linear), adapters_(adapters) {}

  void embed(Activations hidden, Activations residual, const Weight& table, float scale) override;
  void add_positions(Activations hidden, const Weight& table, Vector second_type) override;
  void add_norm(Activations hidden, Activations residual, const Norm& norm, Join join) override;
  void norm_into(Activations out, Activations in, const Norm& norm) override;
  void add(Activations sum, Activations term, float scale) override;
  void multiply(Activations product, Activations factor) override;
  void copy_into(Activations out, int32_t first_column, Activations in) override;
  void copy_row(Activations out, int32_t row, Activations in, int32_t from) override;

 private:
  const RowKernels& kernels() const { return context_.kernels.rows; }

  Context& context_;
  Reducer& reducer_;
  Linear& linear_;
  const AdapterStore& adapters_;
};

}  // namespace relight::backend::cpu
