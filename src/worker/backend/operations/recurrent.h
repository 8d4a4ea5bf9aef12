#pragma once

// The operations of mixers that carry a fixed state from position to position. Each goes one
// position at a time, in float32, so no bit depends on where a step begins or a state is saved.

#include <cstdint>

#include "common/base/numeric.h"
#include "worker/backend/cache_layout.h"
#include "worker/backend/operands.h"

namespace relight::backend {

// A causal convolution of each channel by itself. Its state is the last `taps` - 1 inputs.
struct Convolution {
  static constexpr int32_t kMostTaps = 16;
  static constexpr int32_t kTileChannels = 256;

  int32_t state = 0;  // Among this rank's.
  int32_t channels = 0;
  int32_t taps = 0;  // At least 2.
  Vector weights;    // [taps, channels], the oldest input's first.
  Vector bias;       // Optional.
  // A row starts with x, and out = silu(convolved x). If gated it starts with x, b and c, and
  // out = c × convolved (b × x).
  bool gated = false;

  StateShape state_shape() const {
    return {.tiles = ceil_div(channels, kTileChannels), .tile_floats = (taps - 1) * kTileChannels};
  }
};

// Each head keeps a matrix S of [key_size, value_size]. At each position, with
// step = softplus(a + step_bias) and decay = exp(-rate × step):
//
//   kDelta    S = decay × S, then S += k (sigmoid(b) × (v - Sᵀk))ᵀ, and out = Sᵀq / √key_size.
//             q and k are first brought to a length of 1.
//   kMamba    S = decay × S + k (step × v)ᵀ, and out = Sᵀq + skip × v.
//
// A row holds every q, then every k, then every v. Neighbouring heads share a q and a k.
struct Recurrence {
  enum Rule : uint8_t { kDelta, kMamba };

  static constexpr int32_t kLargestKey = 256;
  static constexpr int32_t kTileColumns = 32;  // Columns of S do not depend on each other.
  static constexpr float kLengthEpsilon = 1e-6F;

  Rule rule = kDelta;
  int32_t state = 0;
  int32_t heads = 0;
  int32_t key_heads = 0;
  int32_t key_size = 0;  // Even.
  int32_t value_size = 0;

  // From here a row of controls has every head's a and then, for kDelta, every head's b.
  int32_t first_control = 0;
  Vector step_bias;  // Each has a value for each head.
  Vector rates;
  Vector skips;          // For kMamba.
  float least_step = 0;  // Steps are clamped to these two.
  float most_step = 0;

  constexpr int32_t query_at(int32_t head) const { return head / (heads / key_heads) * key_size; }
  constexpr int32_t key_at(int32_t head) const { return key_heads * key_size + query_at(head); }
  constexpr int32_t value_at(int32_t head) const {
    return 2 * key_heads * key_size + head * value_size;
  }

  constexpr int32_t tiles_per_head() const {
    return (value_size + kTileColumns - 1) / kTileColumns;
  }
  StateShape state_shape() const {
    return {.tiles = heads * tiles_per_head(), .tile_floats = key_size * kTileColumns};
  }
};

// x = x × silu(gate) × scale / sqrt(mean square + epsilon), in groups of neighbouring values.
struct GatedNorm {
  Vector scale;  // For the whole row.
  float epsilon = 0;
  int32_t first_gate = 0;   // In a row of gates.
  bool gate_first = false;  // The mean square is that of x × silu(gate), and not of x.
  int32_t group_size = 0;
  // So many neighbouring ranks each hold a part of one group, which is all of their row.
  int32_t ranks_per_group = 1;
};

class RecurrentOperations {
 public:
  virtual ~RecurrentOperations() = default;

  // Both start from each sequence's state and write its saves, so they need all of its rows.
  virtual void convolve(Activations out, Activations in, const Convolution& convolution) = 0;
  // It may change `qkv`.
  virtual void scan(Activations out, Activations qkv, Activations controls,
                    const Recurrence& recurrence) = 0;

  virtual void gated_norm(Activations values, Activations gates, const GatedNorm& norm) = 0;
};

}  // namespace relight::backend
