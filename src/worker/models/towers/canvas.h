#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/function_ref.h"
#include "worker/backend/backend.h"
#include "worker/models/network.h"

namespace relight::models {

struct Grid {
  int32_t columns = 0;
  int32_t rows = 0;

  int32_t size() const { return columns * rows; }
};

// What a tower computes in. All but `stream` are free between stages.
struct TowerBuffers {
  Activations stream;
  Activations hidden;  // As wide as the stream.
  Activations narrow;  // These two are `resized` as needed.
  Activations wide;
};

// The same memory at another width. A row for each token may be merge² times as wide as it was.
inline Activations resized(Activations buffer, int64_t width) {
  return {buffer.data, static_cast<int32_t>(width)};
}

// Runs passes over one view's patches, or over its tokens, each line after line. After a failure
// they do nothing, and `status` has it.
class Canvas {
 public:
  using Pass = FunctionRef<void(const Operations&)>;

  Canvas(backend::Backend& backend, Grid tokens, int32_t merge)
      : backend_(backend), tokens_(tokens), merge_(merge) {}

  Grid patches() const { return {tokens_.columns * merge_, tokens_.rows * merge_}; }
  Grid tokens() const { return tokens_; }

  void over_patches(Pass pass) { run(patches(), nullptr, pass); }
  void over_tokens(Pass pass) { run(tokens_, nullptr, pass); }

  void write_patches(Activations out, std::span<const float> values, bool adds = false);
  void write_tokens(Activations out, std::span<const float> values);
  std::vector<float> read_patches(Activations in);
  void read_tokens(std::span<float> values, Activations in);

  // Each token's row, from those of its patches: all of them end to end, or their mean.
  std::vector<float> joined(Activations patches);
  std::vector<float> averaged(Activations patches);

  Result<void> status() const { return status_; }

 private:
  void run(Grid grid, const float* values, Pass pass);

  backend::Backend& backend_;
  Grid tokens_;
  int32_t merge_;
  Result<void> status_;
};

// How a patch's pixels are laid out in a row.
struct PatchFormat {
  bool by_colour = true;  // As a convolution's weights are. Otherwise each pixel is together.
  int32_t frames = 1;     // A tower for video gets each colour's pixels so many times.
};

// Of RGB pixels that are `grid` patches of `side` pixels.
std::vector<float> cut_patches(std::span<const uint8_t> pixels, Grid grid, int32_t side,
                               PatchFormat format, std::span<const float> scales,
                               std::span<const float> offsets);

}  // namespace relight::models
