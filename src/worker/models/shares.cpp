#include "worker/models/shares.h"

#include <algorithm>

#include "common/base/numeric.h"

namespace relight::models {
namespace {

// The first ranks take what does not divide.
Range even_share(int64_t size, Rank rank) {
  const auto start = [&](int64_t index) {
    return index * (size / rank.count) + std::min(index, size % rank.count);
  };
  return {start(rank.index), start(rank.index + 1)};
}

int64_t unit_of_width(int64_t width, int32_t ranks) {
  constexpr int64_t kSmallestGroup = 32;
  constexpr double kToleratedImbalance = 1.05;
  for (const int64_t unit : {128, 64}) {
    const int64_t widest = ceil_div(ceil_div(width, unit), ranks) * unit;
    if (width >= unit * ranks && widest * ranks <= width * kToleratedImbalance) return unit;
  }
  return width >= kSmallestGroup * ranks ? kSmallestGroup : 1;
}

}  // namespace

Range share_of_heads(int32_t heads, Rank rank) {
  if (heads >= rank.count) return even_share(heads, rank);
  const int32_t head = rank.index / (rank.count / heads);
  return {head, head + 1};
}

Range share_of_width(int64_t width, Rank rank) {
  const int64_t unit = unit_of_width(width, rank.count);
  const Range units = even_share(ceil_div(width, unit), rank);
  return {units.begin * unit, std::min(units.end * unit, width)};
}

Range share_of_vocabulary(int32_t vocabulary, Rank rank) {
  const int64_t size = ceil_div(vocabulary, rank.count);
  return {rank.index * size, std::min<int64_t>((rank.index + 1) * size, vocabulary)};
}

// The last stage has the head as well, so it is the last to get a spare layer.
Range share_of_layers(int32_t layers, int32_t last_layers, Rank stage) {
  if (layers / stage.count >= last_layers) return even_share(layers, stage);
  if (stage.index + 1 == stage.count) return {layers - last_layers, layers};
  return even_share(layers - last_layers, {stage.index, stage.count - 1});
}

}  // namespace relight::models
