#pragma once

#include "worker/backend/operands.h"

namespace relight::backend {

// Light passes over each row by itself.
class RowOperations {
 public:
  virtual ~RowOperations() = default;

  // hidden = table[token] × scale, and residual = 0. The table is sharded as a Head is.
  virtual void embed(Activations hidden, Activations residual, const Weight& table,
                     float scale) = 0;
  // hidden += table[position], and `second_type` in a span's second segment if it has values. Every
  // rank holds the whole table.
  virtual void add_positions(Activations hidden, const Weight& table, Vector second_type) = 0;
  // residual = (residual + hidden × branch_scale) × sum_scale, then hidden = norm(residual).
  virtual void add_norm(Activations hidden, Activations residual, const Norm& norm, Join join) = 0;
  virtual void norm_into(Activations out, Activations in, const Norm& norm) = 0;
  void norm(Activations hidden, const Norm& norm) { norm_into(hidden, hidden, norm); }

  // sum = (sum + term) × scale
  virtual void add(Activations sum, Activations term, float scale) = 0;
  virtual void multiply(Activations product, Activations factor) = 0;

  // Each row of `in` becomes part of that row of `out`, from `first_column` on.
  virtual void copy_into(Activations out, int32_t first_column, Activations in) = 0;
  // out[row] = in[from], which an earlier step may have left. Not for a batch that allows graphs.
  virtual void copy_row(Activations out, int32_t row, Activations in, int32_t from) = 0;
};

}  // namespace relight::backend
