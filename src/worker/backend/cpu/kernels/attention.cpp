#include "worker/backend/cpu/kernels/fixed_point.h"
#include "worker/backend/cpu/kernels/table.h"
#include "worker/backend/cpu/kernels/tile.h"
#include "worker/backend/cpu/kernels/unfold.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

constexpr int kTileQueries = kFloatTileRows;

// A query's scores. They become its weights in place, as the format's inputs.
using Scores = float[kKeyTile];

// What only kFixed16 needs.
struct TileUnits {
  Scores of_values;  // 0 for a key that no query sees.
  float of_weights[kTileQueries];
};

// A kFixed16 query's unit follows the codes of its first block.
constexpr size_t kQueryUnitOffset = kBlockDepth * sizeof(int16_t);

RELIGHT_INLINE const PageScales& scales_of(const std::byte* page, const HeadShape& shape) {
  return *reinterpret_cast<const PageScales*>(page + shape.scales_offset(Format::kFixed16));
}

// Where the values of each page of a tile begin.
using ValuePages = const std::byte * [kKeyTile / kPageSlots];

// Some queries of a task, and the keys that any of them sees.
struct Queries {
  const std::byte* packed;
  const KeyRange* visible;
  int count;
  float* partials;
  KeyRange keys;
  bool first;  // To read this tile, which is then not in the cache.
  bool last;
};

constexpr KeyRange widen(KeyRange range, int multiple) {
  return {range.begin / multiple * multiple, (range.end + multiple - 1) / multiple * multiple};
}

// While it reads keys it fetches their values, and weigh_values fetches the next tile's keys.
template <Format kFormat, int kRows>
[[gnu::noinline]] void score(const KeyTileTask& task, const Queries& queries, Scores* scores) {
  using Sums = Tile<kFormat, kRows>;
  using Input = typename Arithmetic<kFormat>::Input;
  constexpr int kStepBytes = kPageSlots * lane_bytes(kFormat);
  constexpr int kPagesAtOnce = (Sums::kWidth + kPageSlots - 1) / kPageSlots;
  const size_t values_offset = key_bytes(kFormat, task.shape.padded_size);
  const size_t block_stride = task.count * kQueryBlockBytes;

  const KeyRange keys = widen(queries.keys, Sums::kWidth);
  for (unsigned key = keys.begin; key < keys.end; key += Sums::kWidth) {
    const std::byte* pages[kPagesAtOnce];
    RELIGHT_UNROLL
    for (int i = 0; i < kPagesAtOnce; ++i) {
      pages[i] = task.pages[key / kPageSlots + i] + size_t{key % kPageSlots} * lane_bytes(kFormat);
    }
    Sums tile;
    const std::byte* block = queries.packed;
    for (size_t offset = 0; offset < values_offset; block += block_stride) {
      for (int k = 0; k < kBlockDepth; k += lane_depth(kFormat), offset += kStepBytes) {
        if (queries.first) {
          RELIGHT_UNROLL
          for (const std::byte* page : pages)
            __builtin_prefetch(page + values_offset + offset, 0, 2);
        }
        const auto lanes = [&](int vector) {
          const int slot = vector * kLanes;
          return pages[slot / kPageSlots] + slot % kPageSlots * lane_bytes(kFormat) + offset;
        };
        tile.step(lanes, reinterpret_cast<const Input*>(block) + k, kQueryBlockBytes);
      }
    }
    Vec key_units[Sums::kVectors];
    if constexpr (kFormat == Format::kFixed16) {
      RELIGHT_UNROLL
      for (unsigned i = 0; i < Sums::kVectors; ++i) {
        const unsigned slot = key + i * kLanes;
        const PageScales& scales = scales_of(task.pages[slot / kPageSlots], task.shape);
        key_units[i] = load(&scales.keys[slot % kPageSlots]);
      }
    }
    float* out = &scores[0][key];
    const std::byte* query_units = queries.packed + kQueryUnitOffset;
    tile.for_each([&](auto sum, ptrdiff_t row, ptrdiff_t vector) {
      Vec value = __builtin_convertvector(sum, Vec);
      if constexpr (kFormat == Format::kFixed16) {
        value *= key_units[vector];
        value *= load<float>(query_units + row * kQueryBlockBytes);
      }
      store(&out[row * kKeyTile + vector * kLanes], value);
    });
  }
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

// Each pass is over all the queries, so that one's chain of latencies overlaps the next one's.
template <Format kFormat>
void softmax(const KeyTileTask& task, const Queries& queries, Scores* scores, TileUnits& units) {
  using Math = Arithmetic<kFormat>;
  const KeyRange all = widen(queries.keys, kLanes);
  float max_scores[kTileQueries];
  for (int row = 0; row < queries.count; ++row) {
    cap_and_mask(scores[row], all, queries.visible[row], task.softcap);
    Vec maxima = splat(std::numeric_limits<float>::lowest());
    for (int key = all.begin; key < all.end; key += kLanes) {
      maxima = max(maxima, load(&scores[row][key]));
    }
    max_scores[row] = max_of(maxima);
  }
  FixedScale scales[kTileQueries];
  for (int row = 0; row < queries.count; ++row) {
    const float max_score = max_scores[row];
    Vec sums{};
    Vec squares{};
    for (int key = all.begin; key < all.end; key += kLanes) {
      const Vec weights = exp2(load(&scores[row][key]) - max_score);
      sums += weights;
      if constexpr (kFormat == Format::kFixed16) {
        const Vec scaled = weights * load(&units.of_values[key]);
        squares = fma(scaled, scaled, squares);
        store(&scores[row][key], scaled);
      } else {
        Math::store_inputs(reinterpret_cast<typename Math::Input*>(scores[row]) + key, weights);
      }
    }
    if constexpr (kFormat == Format::kFixed16) scales[row] = FixedScale::of_squares(squares);
    const int size = task.shape.value_size();
    store(&queries.partials[row * partial_floats(size) + size],
          PartialTotals{.max_score = max_score, .weight = sum_of(sums)});
  }
  if constexpr (kFormat == Format::kFixed16) {
    for (int row = 0; row < queries.count; ++row) {
      const FixedScale scale = scales[row];
      units.of_weights[row] = scale.unit;
      auto* codes = reinterpret_cast<int16_t*>(scores[row]);
      for (int key = all.begin; key < all.end; key += kLanes) {
        store_narrowed(codes + key, scale.codes(load(&scores[row][key])));
      }
    }
  }
}

// A stale slot's unit may be a NaN, which even a weight of 0 would pass on.
RELIGHT_INLINE void gather_value_units(const KeyTileTask& task, TileUnits& units) {
  const int end = task.visible[task.count - 1].end;
  for (int key = 0; key < end; key += kLanes) {
    const PageScales& scales = scales_of(task.pages[key / kPageSlots], task.shape);
    const Vec some = load(&scales.values[key % kPageSlots]);
    store(&units.of_values[key], as<Int>(count_from(key)) < end ? some : Vec{});
  }
}

template <Format kFormat, int kRows>
[[gnu::noinline]] void weigh_values(const KeyTileTask& task, const Queries& queries,
                                    const ValuePages& values, const Scores* scores,
                                    const TileUnits& units) {
  using Sums = Tile<kFormat, kRows>;
  constexpr int kDepth = lane_depth(kFormat);
  constexpr int kBytesRead = Sums::kWidth * lane_bytes(kFormat);
  const auto* weights = reinterpret_cast<const typename Arithmetic<kFormat>::Input*>(scores);
  const int size = task.shape.value_size();
  const size_t step_bytes = size_t{1} * size * lane_bytes(kFormat);
  const int begin = queries.keys.begin / kDepth * kDepth;
  // The last value may share its lanes with a stale one, which as a float may be a NaN.
  constexpr bool kSplitsLastPair = kFormat == Format::kBF16;
  const int end = (queries.keys.end + (kSplitsLastPair ? 0 : kDepth - 1)) / kDepth * kDepth;

  for (int column = 0; column < size; column += Sums::kWidth) {
    const size_t offset = size_t{1} * column * lane_bytes(kFormat);
    const auto lanes_of = [&](unsigned key) {
      return values[key / kPageSlots] + offset + key % kPageSlots / kDepth * step_bytes;
    };
    Sums tile;
    for (int key = begin; key < end;) {
      const int next_page = (key | (kPageSlots - 1)) + 1;
      const int page_end = next_page < end ? next_page : end;
      const ptrdiff_t to_next_keys = task.next_pages[key / kPageSlots] - values[key / kPageSlots];
      if (kFormat == Format::kFixed16 && queries.last && column == 0) {
        const PageScales& scales = scales_of(task.next_pages[key / kPageSlots], task.shape);
        __builtin_prefetch(scales.keys, 0, 2);
        __builtin_prefetch(scales.values, 0, 2);
      }
      for (const std::byte* lanes = lanes_of(key); key < page_end; key += kDepth) {
        if (queries.last) {
          RELIGHT_UNROLL
          for (int byte = 0; byte < kBytesRead; byte += kCacheLine) {
            __builtin_prefetch(lanes + to_next_keys + byte, 0, 2);
          }
        }
        tile.step(lanes, weights + key, sizeof(Scores));
        lanes += step_bytes;
      }
    }
    if (kSplitsLastPair && end < queries.keys.end) {
      Bits alone[Sums::kVectors];
      RELIGHT_UNROLL
      for (int i = 0; i < Sums::kVectors; ++i) {
        alone[i] = load<Bits>(lanes_of(end) + i * sizeof(Bits)) & 0xffff;
      }
      tile.step(reinterpret_cast<const std::byte*>(alone), weights + end, sizeof(Scores));
    }
    float* out = queries.partials + column;
    tile.for_each([&](auto sum, ptrdiff_t row, ptrdiff_t vector) {
      Vec value = __builtin_convertvector(sum, Vec);
      if constexpr (kFormat == Format::kFixed16) value *= units.of_weights[row];
      store(&out[row * partial_floats(size) + vector * kLanes], value);
    });
  }
}

template <Format kFormat>
void find_values(const KeyTileTask& task, ValuePages& values) {
  const int size = task.shape.value_size();
  const int last = (task.visible[task.count - 1].end - 1) / kPageSlots;
  for (int page = 0; page <= last; ++page) {
    if (task.shape.latent_size == 0) {
      values[page] = task.pages[page] + key_bytes(kFormat, size);
    } else {
      std::byte* room = task.unfolded + page * key_bytes(kFormat, size);
      unfold<kFormat>(task.pages[page], size, room, task.pages[page < last ? page + 1 : page]);
      values[page] = room;
    }
  }
}

template <Format kFormat>
void attend(const KeyTileTask& task) {
  const int size = task.shape.value_size();
  ValuePages values;
  find_values<kFormat>(task, values);
  alignas(kCacheLine) TileUnits units;
  if constexpr (kFormat == Format::kFixed16) gather_value_units(task, units);
  const EvenSplit tiles{task.count, (task.count + kTileQueries - 1) / kTileQueries};
  for (int tile = 0; tile < tiles.parts; ++tile) {
    const int64_t first = tiles.start(tile);
    const auto count = static_cast<int>(tiles.size(tile));
    const KeyRange* visible = task.visible + first;
    const Queries queries{.packed = task.queries + first * kQueryBlockBytes,
                          .visible = visible,
                          .count = count,
                          .partials = task.partials + first * partial_floats(size),
                          .keys = {visible[0].begin, visible[count - 1].end},
                          .first = tile == 0 && task.shape.latent_size == 0,
                          .last = tile + 1 == tiles.parts};
    alignas(kCacheLine) Scores scores[kTileQueries];
    with_rows<kTileQueries>(count,
                            [&](auto rows) { score<kFormat, rows()>(task, queries, scores); });
    softmax<kFormat>(task, queries, scores, units);
    with_rows<kTileQueries>(count, [&](auto rows) {
      weigh_values<kFormat, rows()>(task, queries, values, scores, units);
    });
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
void pack_query(const float* query, int32_t size, float factor, std::byte* blocks, size_t stride) {
  using Math = Arithmetic<kFormat>;
  [[maybe_unused]] FixedScale scale{};
  if constexpr (kFormat == Format::kFixed16) {
    scale = FixedScale::of_inputs(query, size);
    store(blocks + kQueryUnitOffset, scale.unit * factor);
  }
  for (int first = 0; first < size; first += kBlockDepth, blocks += stride) {
    RELIGHT_UNROLL
    for (int i = 0; i < kBlockDepth; i += kLanes) {
      auto* out = reinterpret_cast<typename Math::Input*>(blocks) + i;
      const Vec values = load_first(query + first + i, size - first - i);
      if constexpr (kFormat == Format::kFixed16) {
        store_narrowed(out, scale.codes(values));
      } else {
        Math::store_inputs(out, values * factor);
      }
    }
  }
}

template <Format kFormat>
constexpr AttentionKernels attention_kernels() {
  if constexpr (is_kv_format(kFormat)) {
    return {.pack_query = pack_query<kFormat>, .attend = attend<kFormat>, .merge = merge};
  }
  return {};
}

}  // namespace

void add_attention_kernels(Kernels& kernels) {
  kernels.attention = {attention_kernels<Format::kF32>(), attention_kernels<Format::kF16>(),
                       attention_kernels<Format::kBF16>(), attention_kernels<Format::kFp8>(),
                       attention_kernels<Format::kFixed16>()};
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
