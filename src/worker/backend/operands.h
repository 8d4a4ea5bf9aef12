#pragma once

// What models hand to a back end's operations. Each handle is made by that back end, and only it
// knows what is inside.

#include <cstdint>

namespace relight::backend {

// One vector for each row of the batch, in the back end's own number format. Rows are packed, each
// padded to 8 values at most, so the same `data` serves for another width that takes no more room.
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

// What follows a matrix product. Where it gates, it is applied to the gate.
struct Activation {
  enum Kind : uint8_t {
    kNone,
    kSilu,
    kGelu,
    kGeluTanh,
    kReluSquared,
    kSigmoid,
    // Only gates: g × sigmoid(slope × g) × (up + 1), with g at most `limit` and up within ±`limit`.
    kClampedSwiglu,
  };

  constexpr Activation(Kind kind = kNone, float slope = 0, float limit = 0)
      : kind(kind), slope(slope), limit(limit) {}
  bool operator==(const Activation&) const = default;

  Kind kind;
  float slope;
  float limit;
};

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
  float sum_scale = 1;
};

// Rotates pairs among the `dimensions` values of a head that start at `first`.
struct Rope {
  Vector table;  // [max_model_len, dimensions]: for each position the cosines, then the sines.
  int32_t dimensions = 0;  // 0 for a layer without rotary positions.
  int32_t first = 0;
  // A pair is two neighbours. Otherwise it has one value from each half, and `gap` values that do
  // not rotate lie between the halves.
  bool interleaved = false;
  int32_t gap = 0;
  // Optional, for each pair: 0, 1 or 2. It turns by that one of its row's Coordinates.
  Vector axes;

  constexpr int32_t place_of(int32_t pair) const { return first + (interleaved ? 2 * pair : pair); }
  constexpr int32_t to_partner() const { return interleaved ? 1 : dimensions / 2 + gap; }
};

// One layer's attention on this rank. Its `qkv` rows hold the query heads, then keys, then values.
struct Attention {
  int32_t kv_layer = 0;  // Among this rank's layers.
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  // Unless 0, there are only keys, and the first so many numbers of each serve as its value.
  int32_t latent_size = 0;
  bool stores_kv = true;  // Otherwise rows have no keys or values: another call stores them.
  bool gated = false;     // Each query is followed by values whose sigmoids multiply its result.

  float scale = 0;
  int32_t window = 0;  // A query sees this many positions, its own included; 0 is all.
  float softcap = 0;   // score = softcap * tanh(score / softcap), unless 0.
  Vector sinks;        // For each head, one more score in its softmax, which has no value.
  // For encoder_attention: for each head, what is added to the score of a key that lies from
  // -radius to +radius positions after its query. Further keys get what those ends do.
  Vector distance_bias;

  Rope rope;
  Vector query_scales;  // For each position.
  // Each that has a scale comes before RoPE, and covers as much of each head as that is long.
  Norm query_norm;
  Norm key_norm;
  Norm value_norm;
  // The query and key norms each take all heads of all ranks as one vector instead, and their
  // scales are this rank's part.
  bool norms_span_heads = false;
  // A query in a view also sees the rest of that view, which is then in the same span. A window
  // still reaches back from the query's own position.
  bool sees_ahead = false;

  float key_scale = 1;  // An FP8 cache stores value / scale.
  float value_scale = 1;

  constexpr int32_t value_size() const { return latent_size != 0 ? latent_size : head_size; }

  // Whether anything is done to queries, keys or values before they are attended to.
  constexpr bool changes_heads() const {
    return rope.dimensions != 0 || query_scales.size != 0 || query_norm.scale.size != 0 ||
           key_norm.scale.size != 0 || value_norm.scale.size != 0;
  }
  constexpr int32_t bias_radius() const {
    return static_cast<int32_t>(distance_bias.size / heads / 2);
  }
  // The place in `distance_bias` for a distance of 0.
  constexpr int32_t bias_at(int32_t head) const {
    return head * (2 * bias_radius() + 1) + bias_radius();
  }

  // Places in a row of `qkv`.
  constexpr int32_t query_at(int32_t head) const { return head * head_size * (gated ? 2 : 1); }
  constexpr int32_t key_at(int32_t kv_head) const { return query_at(heads) + kv_head * head_size; }
  constexpr int32_t value_at(int32_t kv_head) const { return key_at(kv_heads + kv_head); }
  constexpr int32_t gate_at(int32_t head) const { return query_at(head) + head_size; }
  constexpr int32_t stored_vectors() const {
    return stores_kv ? kv_heads * (latent_size != 0 ? 1 : 2) : 0;
  }
  constexpr int32_t row_width() const { return key_at(stored_vectors()); }
};

enum class Scoring : uint8_t { kSoftmax, kSigmoid };

// Chooses a row's `top_k` experts by their standing, which is score + choice_bias, ties going to
// the lower index. Each is weighted by its score × scale × expert_scales.
struct Router {
  const Weight* weight = nullptr;
  int32_t top_k = 0;
  bool renormalize = false;  // The chosen scores are divided by their sum plus `epsilon`.
  float epsilon = 0;
  Scoring scoring = Scoring::kSoftmax;
  Vector choice_bias;
  // Experts form equal groups of neighbours. Only `top_groups` are chosen from: those whose two
  // highest standings have the largest sums.
  int32_t groups = 1;
  int32_t top_groups = 1;
  float scale = 1;
  Vector expert_scales;
  Activations input;  // If it has data, the router reads it and not what the experts read.
};

// A mixture of MLPs, whose outputs are summed in order of index, the shared expert last. They are
// gated if their first matrix was loaded as kGated.
struct Experts {
  Router router;
  const Weight* gate_up = nullptr;  // Both loaded by load_experts.
  const Weight* down = nullptr;
  Activation activation = Activation::kSilu;

  // Optional: an expert for every row, weighted by sigmoid(shared_gate) if there is such a matrix,
  // of one row.
  const Weight* shared_gate_up = nullptr;
  const Weight* shared_down = nullptr;
  const Weight* shared_gate = nullptr;
  Activations shared_wide;  // For what passes between its two matrices.
};

// logits = softcap(weight × hidden × scale). Tensor-parallel rank r holds the tokens from
// r * ceil(vocabulary / ranks). If its matrix has too few rows for them, the rest are never drawn.
struct Head {
  static constexpr int kMissingByte = 0xfe;  // Four make a logit that is finite, and below all.

  const Weight* weight = nullptr;
  float scale = 1;
  float softcap = 0;
};

}  // namespace relight::backend
