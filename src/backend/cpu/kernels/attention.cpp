#include <algorithm>

#include "backend/cpu/kernels/table.h"
#include "backend/cpu/kernels/tile.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

constexpr int kTileQueries = std::min(kFloatTileRows, 8);
constexpr int kTilePages = kKeyTile / kPageSlots;

// A query's scores. They become its weights in place, as the format's inputs.
using Scores = float[kKeyTile];

// Some queries of a task, and the keys that any of them sees.
struct Queries {
  const std::byte* packed;
  float* partials;
  KeyRange keys;
  bool first;  // They are the first to read this tile, which is then not in the cache.
};

constexpr KeyRange widen(KeyRange range, int multiple) {
  return {range.begin / multiple * multiple, (range.end + multiple - 1) / multiple * multiple};
}

template <Format kFormat, int kRows>
[[gnu::noinline]] void score(const KeyTileTask& task, const Queries& queries, Scores* scores) {
  using Sums = Tile<kFormat, kRows>;
  using Input = typename Arithmetic<kFormat>::Input;
  constexpr int kStepBytes = kPageSlots * lane_bytes(kFormat);
  constexpr int kPagesAtOnce = (Sums::kWidth + kPageSlots - 1) / kPageSlots;
  const int size = task.padded_size;
  const size_t values_offset = page_bytes(kFormat, size) / 2;

  const KeyRange keys = widen(queries.keys, Sums::kWidth);
  for (int key = keys.begin; key < keys.end; key += Sums::kWidth) {
    const std::byte* pages[kPagesAtOnce];
    const std::byte* next_pages[kPagesAtOnce];
    RELIGHT_UNROLL
    for (int i = 0; i < kPagesAtOnce; ++i) {
      const int page = key / kPageSlots + i;
      pages[i] = task.pages[page] + key % kPageSlots * lane_bytes(kFormat);
      next_pages[i] = task.pages[std::min(page + kPagesAtOnce, kTilePages - 1)];
    }
    Sums tile;
    const auto* inputs = reinterpret_cast<const Input*>(queries.packed);
    for (size_t offset = 0; offset < values_offset; offset += kStepBytes) {
      if (queries.first) {
        RELIGHT_UNROLL
        for (int i = 0; i < kPagesAtOnce; ++i) {
          __builtin_prefetch(next_pages[i] + offset);
          __builtin_prefetch(pages[i] + values_offset + offset);
        }
      }
      const auto lanes = [&](int vector) {
        const int slot = vector * kLanes;
        return pages[slot / kPageSlots] + slot % kPageSlots * lane_bytes(kFormat) + offset;
      };
      tile.step(lanes, inputs, size * sizeof(float));
      inputs += lane_depth(kFormat);
    }
    tile.for_each(
        [&](Vec sum, int row, int vector) { store(&scores[row][key + vector * kLanes], sum); });
  }
}

// Keys that the query does not see get a weight of 0, which changes no sum.
template <Format kFormat>
PartialTotals softmax(float* scores, KeyRange all, KeyRange visible, float softcap) {
  using Math = Arithmetic<kFormat>;
  if (softcap != 0) {
    for (int key = all.begin; key < all.end; key += kLanes) {
      store(scores + key, tanh(load(scores + key)) * softcap);
    }
  }
  for (int key = all.begin; key < visible.begin; ++key) scores[key] = -kInfinity;
  for (int key = visible.end; key < all.end; ++key) scores[key] = -kInfinity;

  Vec maxima = splat(std::numeric_limits<float>::lowest());
  for (int key = all.begin; key < all.end; key += kLanes) maxima = max(maxima, load(scores + key));
  const float max_score = max_of(maxima);

  Vec sums{};
  for (int key = all.begin; key < all.end; key += kLanes) {
    const Vec weights = exp2(load(scores + key) - max_score);
    Math::store_inputs(reinterpret_cast<typename Math::Input*>(scores) + key, weights);
    sums += weights;
  }
  return {.max_score = max_score, .weight = sum_of(sums)};
}

template <Format kFormat, int kRows>
[[gnu::noinline]] void weigh_values(const KeyTileTask& task, const Queries& queries,
                                    const Scores* scores) {
  using Sums = Tile<kFormat, kRows>;
  constexpr int kDepth = lane_depth(kFormat);
  const auto* weights = reinterpret_cast<const typename Arithmetic<kFormat>::Input*>(scores);
  const int size = task.padded_size;
  const size_t step_bytes = size_t{1} * size * lane_bytes(kFormat);
  const int begin = queries.keys.begin / kDepth * kDepth;
  const int end = queries.keys.end / kDepth * kDepth;

  for (int column = 0; column < size; column += Sums::kWidth) {
    const size_t offset = page_bytes(kFormat, size) / 2 + size_t{1} * column * lane_bytes(kFormat);
    const auto lanes_of = [&](unsigned key) {
      return task.pages[key / kPageSlots] + offset + key % kPageSlots / kDepth * step_bytes;
    };
    Sums tile;
    for (int key = begin; key < end;) {
      const int page_end = std::min(end, (key | (kPageSlots - 1)) + 1);
      for (const std::byte* lanes = lanes_of(key); key < page_end; key += kDepth) {
        tile.step(lanes, weights + key, sizeof(Scores));
        lanes += step_bytes;
      }
    }
    if (kDepth == 2 && end < queries.keys.end) {
      // The last value shares its lanes with a stale one, which may be a NaN.
      Bits alone[Sums::kVectors];
      RELIGHT_UNROLL
      for (int i = 0; i < Sums::kVectors; ++i) {
        alone[i] = load<Bits>(lanes_of(end) + i * sizeof(Bits)) & 0xffff;
      }
      tile.step(reinterpret_cast<const std::byte*>(alone), weights + end, sizeof(Scores));
    }
    float* out = queries.partials + column;
    tile.for_each([&](Vec sum, int row, int vector) {
      store(&out[row * partial_floats(size) + vector * kLanes], sum);
    });
  }
}

template <Format kFormat>
void attend(const KeyTileTask& task) {
  const int size = task.padded_size;
  const EvenSplit tiles{task.count, (task.count + kTileQueries - 1) / kTileQueries};
  for (int tile = 0; tile < tiles.parts; ++tile) {
    const int64_t first = tiles.start(tile);
    const auto count = static_cast<int>(tiles.size(tile));
    const KeyRange* visible = task.visible + first;
    const Queries queries{.packed = task.queries + first * size * sizeof(float),
                          .partials = task.partials + first * partial_floats(size),
                          .keys = {visible[0].begin, visible[count - 1].end},
                          .first = tile == 0};
    alignas(kCacheLine) Scores scores[kTileQueries];
    with_rows<kTileQueries>(count,
                            [&](auto rows) { score<kFormat, rows()>(task, queries, scores); });
    for (int row = 0; row < count; ++row) {
      store(&queries.partials[row * partial_floats(size) + size],
            softmax<kFormat>(scores[row], widen(queries.keys, kLanes), visible[row], task.softcap));
    }
    with_rows<kTileQueries>(
        count, [&](auto rows) { weigh_values<kFormat, rows()>(task, queries, scores); });
  }
}

void merge(float* total, const float* partial, int32_t padded_size) {
  const auto added = load<PartialTotals>(partial + padded_size);
  if (added.weight == 0) return;
  const auto before = load<PartialTotals>(total + padded_size);
  if (before.weight == 0) {
    std::memcpy(total, partial, padded_size * sizeof(float) + sizeof added);
    return;
  }
  const bool added_leads = added.max_score > before.max_score;
  const float* leader = added_leads ? partial : total;
  const float* other = added_leads ? total : partial;
  const Vec factor = exp2(-abs(splat(added.max_score - before.max_score)));
  for (int i = 0; i < padded_size; i += kLanes) {
    store(total + i, fma(load(other + i), factor, load(leader + i)));
  }
  const auto leading = added_leads ? added : before;
  const float other_weight = added_leads ? before.weight : added.weight;
  store(total + padded_size,
        PartialTotals{leading.max_score, other_weight * factor[0] + leading.weight});
}

template <Format kFormat>
void pack_query(const float* query, int32_t size, float factor, std::byte* out) {
  using Math = Arithmetic<kFormat>;
  const int padded_size = widen({0, size}, kBlockDepth).end;
  for (int i = 0; i < padded_size; i += kLanes) {
    Math::store_inputs(reinterpret_cast<typename Math::Input*>(out) + i,
                       load_first(query + i, size - i) * factor);
  }
}

template <Format kFormat>
constexpr AttentionKernels kKernels = {
    .pack_query = pack_query<kFormat>, .attend = attend<kFormat>, .merge = merge};

}  // namespace

void add_attention_kernels(Kernels& kernels) {
  kernels.attention = {kKernels<Format::kF32>, kKernels<Format::kF16>, kKernels<Format::kBF16>,
                       kKernels<Format::kFp8>};
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
