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
  // hidden += table[position]. Every rank holds the whole table.
  virtual void add_positions(Activations hidden, const Weight& table) = 0;
  // residual += hidden, then hidden = norm(residual).
  virtual void add_norm(Activations hidden, Activations residual, const Norm& norm, Join join) = 0;
  virtual void norm(Activations hidden, const Norm& norm) = 0;
};

}  // namespace relight::backend
