#pragma once

// Pictures, in the terms that the front and every rank share.
//
// A *view* is what a vision tower looks at in one go: a whole picture, or one tile of it. It stands
// for a grid of consecutive tokens, whose embeddings the tower makes in several *stages*.

#include <compare>
#include <cstdint>
#include <span>

#include "common/base/sampling.h"

namespace relight {

// Of a view's pixels, its size and its tenant. Pixels are not compared, so it is long and keyed.
struct ViewKey {
  uint64_t low = 0;
  uint64_t high = 0;

  auto operator<=>(const ViewKey&) const = default;
};

// In tokens.
struct ViewPlace {
  int32_t first = 0;
  int32_t columns = 0;
  int32_t rows = 0;

  int32_t tokens() const { return columns * rows; }
  int32_t end() const { return first + tokens(); }
  bool overlaps(int32_t begin, int32_t count) const {
    return count > 0 && first < begin + count && begin < end();
  }

  bool operator==(const ViewPlace&) const = default;
};

// Of a sequence's views, which ascend, those that end after `position`.
template <typename View>
std::span<View> views_from(std::span<View> views, int32_t position) {
  if (views.empty() || views.back().place.end() <= position) return {};
  size_t passed = 0;
  for (size_t most = views.size(); passed < most;) {
    const size_t middle = (passed + most) / 2;
    if (views[middle].place.end() <= position) {
      passed = middle + 1;
    } else {
      most = middle;
    }
  }
  return views.subspan(passed);
}

// What all must know of a model's tower.
struct TowerShape {
  int32_t stages = 0;      // 0 for a model that is served without one.
  int32_t patch_size = 0;  // In pixels.
  int32_t merge = 0;       // A token stands for this many patches each way.
  // A view's sides, in tokens. If the two are equal, the tower takes one size only.
  int32_t shortest_side = 1;
  int32_t longest_side = 0;

  int32_t patch_width = 0;    // Of what passes from stage to stage.
  int64_t stage_weights = 0;  // Multiplications for each patch, without those of attention.
  int32_t token_width = 0;
  // Embeddings for each token. The second is added after the decoder's first layer, and so on.
  int32_t levels = 1;
  int32_t reading_layers = 1;  // So many of the decoder's first layers need embeddings.

  // In the decoder a view's tokens attend to its end, so no row may end inside one.
  bool seen_whole = false;
  Token filler = kNoToken;  // What the decoder looks up in place of a view's tokens, if not them.

  int32_t pixels_per_token() const { return patch_size * merge; }
  int64_t pixel_bytes(const ViewPlace& place) const {
    return int64_t{3} * place.tokens() * pixels_per_token() * pixels_per_token();
  }
  // What a worker holds of a view: when it is finished, and what more until then.
  int64_t finished_bytes(int32_t tokens) const {
    return int64_t{4} * tokens * levels * token_width;
  }
  int64_t working_bytes(int32_t tokens) const {
    return int64_t{4} * tokens * merge * merge * patch_width;
  }

  bool operator==(const TowerShape&) const = default;
};

}  // namespace relight
