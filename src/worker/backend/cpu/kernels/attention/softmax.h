#pragma once

// From the scores of one tile of keys to their weights, and from tiles to a whole context.

#include "worker/backend/cpu/kernels/kernels.h"
#include "worker/backend/cpu/kernels/simd/fixed_point.h"
#include "worker/backend/cpu/kernels/simd/tile.h"

namespace relight::backend::cpu::RELIGHT_ISA {

inline constexpr int kTileQueries = kFloatTileRows;

// A query's scores. They become its weights in place, as the format's inputs.
struct alignas(kCacheLine) Scores {
  float of_keys[kKeyTile];
  float unit;  // Of kFixed16's weights.
};
static_assert(sizeof(Scores) == kScoreFloats * sizeof(float));

// Up to kTileQueries of a task's queries, and the keys that any of them sees.
struct Queries {
  const std::byte* packed;
  const KeyRange* visible;
  int count;
  Scores* scores;
  float* partials;
  KeyRange keys;
};

constexpr KeyRange widen(KeyRange range, int multiple) {
  return {range.begin / multiple * multiple, (range.end + multiple - 1) / multiple * multiple};
}

// Keys that the query does not see get a weight of 0, which changes no sum.
RELIGHT_INLINE void cap_and_mask(float* scores, KeyRange all, KeyRange visible, float softcap) {
  if (softcap != 0) {
    for (int key = all.begin; key < all.end; key += kLanes) {
      store(scores + key, tanh(load(scores + key)) * softcap);
    }
  }
  for (int key = all.begin; key < visible.begin; key += kLanes) {
    const Int keys = as<Int>(count_from(key));
    store(scores + key, keys < visible.begin ? splat(-kInfinity) : load(scores + key));
  }
  for (int key = visible.end & -kLanes; key < all.end; key += kLanes) {
    const Int keys = as<Int>(count_from(key));
    store(scores + key, keys < visible.end ? load(scores + key) : splat(-kInfinity));
  }
}

template <Format kFormat>
RELIGHT_INLINE Vec weights_of(Vec scores) {
#ifdef RELIGHT_BF16_EXP2
  if constexpr (kFormat == Format::kBF16) return exp2_for_bf16(scores);
#endif
  return exp2(scores);
}

// Each pass is over all the queries, so that one's chain of latencies overlaps the next one's.
// kFixed16's weights take in the `value_units` of their keys.
template <Format kFormat>
void softmax(const KeyTileTask& task, const Queries& shared, const float* value_units) {
  using Math = Arithmetic<kFormat>;
  constexpr int kPair = 2 * kLanes;
  const Queries queries = shared;  // No store can change a copy, so it stays in registers.
  const KeyRange all = widen(queries.keys, kPair);
  const int size = task.shape.value_size();
  const float softcap = task.softcap;
  float max_scores[kTileQueries];
  for (int row = 0; row < queries.count; ++row) {
    float* scores = queries.scores[row].of_keys;
    cap_and_mask(scores, all, queries.visible[row], softcap);
    Vec maxima = splat(std::numeric_limits<float>::lowest());
    for (ptrdiff_t key = all.begin; key < all.end; key += kPair) {
      maxima = max(maxima, max(load(scores + key), load(scores + key + kLanes)));
    }
    max_scores[row] = max_of(maxima);
  }
  FixedScale scales[kTileQueries];
  for (int row = 0; row < queries.count; ++row) {
    float* scores = queries.scores[row].of_keys;
    const float max_score = max_scores[row];
    Vec sums{};
    Vec squares{};
    const auto weigh = [&](ptrdiff_t key) {
      const Vec weights = weights_of<kFormat>(load(scores + key) - max_score);
      sums += weights;
      if constexpr (kFormat == Format::kFixed16) {
        const Vec scaled = weights * load(value_units + key);
        squares = fma(scaled, scaled, squares);
        store(scores + key, scaled);
      } else {
        Math::store_inputs(reinterpret_cast<typename Math::Input*>(scores) + key, weights);
      }
    };
    for (ptrdiff_t key = all.begin; key < all.end; key += kPair) {
      weigh(key);
      weigh(key + kLanes);
    }
    if constexpr (kFormat == Format::kFixed16) scales[row] = FixedScale::of_squares(squares);
    store(&queries.partials[row * partial_floats(size) + size],
          PartialTotals{.max_score = max_score, .weight = sum_of(sums)});
  }
  if constexpr (kFormat == Format::kFixed16) {
    for (int row = 0; row < queries.count; ++row) {
      float* scores = queries.scores[row].of_keys;
      const FixedScale scale = scales[row];
      queries.scores[row].unit = scale.unit;
      auto* codes = reinterpret_cast<int16_t*>(scores);
      for (ptrdiff_t key = all.begin; key < all.end; key += kLanes) {
        store_narrowed(codes + key, scale.codes(load(scores + key)));
      }
    }
  }
}

// Which side leads cannot be predicted, so both get a factor, and one of those is 1.
inline void merge(float* total, const float* partial, int32_t count, int32_t padded_size) {
  const ptrdiff_t floats = partial_floats(padded_size);
  for (; count > 0; --count, total += floats, partial += floats) {
    const auto added = load<PartialTotals>(partial + padded_size);
    if (added.weight == 0) continue;
    const auto before = load<PartialTotals>(total + padded_size);
    if (before.weight == 0) {
      std::memcpy(total, partial, padded_size * sizeof(float) + sizeof added);
      continue;
    }
    const Vec lead = splat(added.max_score - before.max_score);
    const Vec factor = exp2(-abs(lead));
    const Vec of_total = lead > 0 ? factor : splat(1);
    const Vec of_partial = lead > 0 ? splat(1) : factor;
    for (ptrdiff_t i = 0; i < padded_size; i += kLanes) {
      store(total + i, fma(load(partial + i), of_partial, load(total + i) * of_total));
    }
    store(total + padded_size,
          PartialTotals{max(splat(before.max_score), splat(added.max_score))[0],
                        added.weight * of_partial[0] + before.weight * of_total[0]});
  }
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
