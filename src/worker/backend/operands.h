#pragma once

// What models hand to a back end's operations. Each handle is made by that back end, and only it
// knows what is inside.

#include <cstdint>

namespace relight::backend {

// One vector for each row of the batch, in the back end's own number format.
struct Activations {
  void* data = nullptr;
  int32_t width = 0;
};

// A packed matrix, with its bias and its adapters.
class Weight {
 public:
  virtual ~Weight() = default;
};

// Float32 values on the device. Null `data` means that there are none.
struct Vector {
  const float* data = nullptr;
  int64_t size = 0;

  explicit operator bool() const { return data != nullptr; }
};

enum class Activation : uint8_t { kNone, kSilu, kGelu, kGeluTanh };

// out = x / sqrt(mean(x²) + epsilon) * scale + bias. A layer norm first subtracts x's mean.
struct Norm {
  Vector scale;
  Vector bias;
  float epsilon = 0;
  bool subtract_mean = false;
};

// How add_norm joins a branch to the residual stream.
struct Join {
  float branch_scale = 1;
  bool normalize_residual = false;  // As in BERT: the stream continues from the norm's output.
};

// Rotates each pair (i, i + dimensions / 2) among a head's first `dimensions` values.
struct Rope {
  Vector table;  // [max_model_len, dimensions]: for each position the cosines, then the sines.
  int32_t dimensions = 0;  // 0 for a model without rotary positions.
};

// One layer's attention on this rank. Its `qkv` rows hold the query heads, then keys, then values.
struct Attention {
  int32_t kv_layer = 0;  // Among this rank's layers.
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  float scale = 0;
  int32_t window = 0;  // A query sees this many positions, its own included; 0 is all.
  float softcap = 0;   // score = softcap * tanh(score / softcap), unless 0.
  Rope rope;
  Norm query_norm;  // For each head, before RoPE, if it has a scale.
  Norm key_norm;
  float key_scale = 1;  // An FP8 cache stores value / scale.
  float value_scale = 1;
};

// A mixture of gated MLPs. A row's experts are the `top_k` largest of softmax(router), ties going
// to the lower index, and their outputs are summed in order of index, the shared expert last.
struct Experts {
  const Weight* router = nullptr;
  const Weight* gate_up = nullptr;  // Both loaded by load_experts.
  const Weight* down = nullptr;
  int32_t top_k = 0;
  bool renormalize = false;  // The chosen weights are divided by their sum.
  Activation activation = Activation::kSilu;

  // Optional: an expert for every row, weighted by sigmoid(shared_gate), a matrix of one row.
  const Weight* shared_gate_up = nullptr;
  const Weight* shared_down = nullptr;
  const Weight* shared_gate = nullptr;
};

// logits = softcap(weight × hidden × scale). Tensor-parallel rank r holds the tokens from
// r * ceil(vocabulary / ranks).
struct Head {
  const Weight* weight = nullptr;
  float scale = 1;
  float softcap = 0;
};

}  // namespace relight::backend
