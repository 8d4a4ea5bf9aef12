#pragma once

// What each operation means, written as plainly as possible and computed in double precision.
// Every back end is tested against this.

#include <cstdint>
#include <span>
#include <vector>

#include "worker/backend/batch.h"
#include "worker/backend/operands.h"

namespace relight::backend::reference {

using Row = std::vector<float>;
using Table = std::vector<Row>;

struct Matrix {
  Table weights;  // [outputs][inputs]
  Row bias;       // Or empty.
};

struct Normalization {
  Row scale;  // Empty for no normalization at all.
  Row bias;
  float epsilon = 0;
  bool subtract_mean = false;
};

Row add(const Row& a, const Row& b, double b_scale = 1);
Row normalize(const Row& row, const Normalization& norm);
Row activate(Row row, Activation activation);
Row multiply(const Matrix& matrix, const Row& in);
// activation(first half) × second half
Row gate(const Row& gates_then_ups, Activation activation);

struct Mixture {
  Matrix router;
  Row choice_bias;  // These two may be empty.
  Row expert_scales;
  std::vector<Matrix> gate_up;
  std::vector<Matrix> down;
  Matrix shared_gate_up;  // These three may be empty.
  Matrix shared_down;
  Matrix shared_gate;
};

// Reads only the settings of `experts`. An expert is gated if its first matrix is wide enough.
Row mix(const Mixture& mixture, const Experts& experts, const Row& in);

struct AttentionWeights {
  Table rope;  // For each position.
  Normalization query_norm;
  Normalization key_norm;
  Normalization value_norm;
  Row query_scales;  // These two may be empty.
  Row sinks;
  Table distance_bias;  // Empty, or for each head.
  bool fp8_cache = false;
  bool causal = true;
  std::vector<int> ends_of_sight;  // Unless empty, for each position: its query sees up to here.
};

// For one whole sequence. Reads only the settings of `attention`.
Table attend(const Table& qkv, const Attention& attention, const AttentionWeights& weights);

ScoredToken draw(const Row& logits, const Draw& draw, LogprobsMode mode);

}  // namespace relight::backend::reference
