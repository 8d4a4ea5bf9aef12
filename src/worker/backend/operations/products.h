#pragma once

#include "worker/backend/operands.h"

namespace relight::backend {

// Products with one matrix, and with the adapter that each row names.
class ProductOperations {
 public:
  virtual ~ProductOperations() = default;

  virtual void linear(Activations out, Activations in, const Weight& weight,
                      Activation activation) = 0;
  // out = activation(gate × in) × (up × in)
  virtual void gated_linear(Activations out, Activations in, const Weight& gate_up,
                            Activation activation) = 0;
  // Sums over the tensor-parallel ranks, of which only the first is given a bias.
  virtual void linear_all_reduce(Activations out, Activations in, const Weight& weight) = 0;
};

}  // namespace relight::backend
