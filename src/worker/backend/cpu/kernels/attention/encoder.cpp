// Each query has a vector lane, and keys and values are broadcast. So a softmax runs down the lanes
// and never across them, which is what short sequences with small heads would spend their time on.

#include "worker/backend/cpu/kernels/simd/fixed_point.h"
#include "worker/backend/cpu/kernels/simd/tile.h"
#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

// A tile is this many vectors of queries, by this many keys or columns of values.
constexpr int kQueryVectors = 2;
constexpr int kTileLanes = kQueryVectors * kLanes;
constexpr int kTileHeight = kRegisters / 4;

constexpr int smaller(int a, int b) { return a < b ? a : b; }
constexpr int larger(int a, int b) { return a > b ? a : b; }

template <int kFirst, int... kLane>
RELIGHT_INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * kLanes)...);
}

RELIGHT_INLINE void transpose(Vec (&square)[kLanes]) {
  constexpr auto kEachLane = std::make_integer_sequence<int, kLanes>();
  RELIGHT_UNROLL
  for (int round = 1; round < kLanes; round *= 2) {
    Vec mixed[kLanes];
    RELIGHT_UNROLL
    for (ptrdiff_t i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = interleave<0>(square[i], square[i + kLanes / 2], kEachLane);
      mixed[2 * i + 1] = interleave<kLanes / 2>(square[i], square[i + kLanes / 2], kEachLane);
    }
    RELIGHT_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = mixed[i];
  }
}

// As FixedScale, for each lane.
struct LaneScales {
  RELIGHT_INLINE explicit LaneScales(Vec squares) {
    Vec norms{};
    RELIGHT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) norms[lane] = __builtin_sqrtf(squares[lane]);
    units = norms * (1 / kInputNorm);
    inverses = norms > 1e-15F ? kInputNorm / norms : Vec{};
  }

  RELIGHT_INLINE Bits pairs(Vec low, Vec high) const {
    return (as<Bits>(fma(low, inverses, splat(kRounder))) & 0xffff) |
           as<Bits>(fma(high, inverses, splat(kRounder))) << 16;
  }

  Vec units;
  Vec inverses;
};

// Up to kTileLanes queries, and what they have gathered so far. Each array has a lane for each.
struct QueryTile {
  int first;
  int count;
  float* packed;  // [words of a head][kTileLanes]
  float* totals;  // [size][kTileLanes]
  float* units;   // Of a score.
  float* max_scores;
  float* weights;
};

// A word is 32 bits of a format's inputs: a float, or a pair of codes.
template <Format kFormat>
class Attending {
 public:
  explicit Attending(const EncoderTask& task)
      : task_(task),
        padded_((task.size + kBlockDepth - 1) / kBlockDepth * kBlockDepth),
        keys_(task.scratch),
        values_(keys_ + kEncoderKeys * padded_),
        value_units_(values_ + kEncoderKeys * padded_),
        tiles_(value_units_ + padded_) {}

  void run() {
    const int tiles = (task_.end_query - task_.first_query + kTileLanes - 1) / kTileLanes;
    for (int i = 0; i < tiles; ++i) pack_queries(tile_at(i));
    const KeyRange seen = seen_by(task_.first_query, task_.end_query);
    for (int block = seen.begin / kEncoderKeys * kEncoderKeys; block < seen.end;
         block += kEncoderKeys) {
      const int count = smaller(task_.length - block, kEncoderKeys);
      pack_keys(task_.keys + block * task_.stride, count);
      pack_values(task_.values + block * task_.stride, count);
      for (int i = 0; i < tiles; ++i) {
        const QueryTile tile = tile_at(i);
        const KeyRange keys = seen_by(tile.first, tile.first + tile.count);
        const KeyRange part{larger(keys.begin - block, 0) / kTileHeight * kTileHeight,
                            smaller(keys.end - block, count)};
        if (part.begin >= part.end) continue;
        tile.count > kLanes ? gather<kQueryVectors>(tile, block, part)
                            : gather<1>(tile, block, part);
      }
    }
    for (int i = 0; i < tiles; ++i) write_out(tile_at(i));
  }

 private:
  using Math = Arithmetic<kFormat>;
  using Scores = float[kEncoderKeys][kTileLanes];
  static constexpr bool kIsFixed = kFormat == Format::kFixed16;
  static constexpr int kDepth = lane_depth(kFormat);

  QueryTile tile_at(int index) const {
    const int first = task_.first_query + index * kTileLanes;
    float* packed = tiles_ + index * (2 * padded_ + 3) * kTileLanes;
    float* rest = packed + 2 * padded_ * kTileLanes;
    return {.first = first,
            .count = smaller(task_.end_query - first, kTileLanes),
            .packed = packed,
            .totals = packed + padded_ * kTileLanes,
            .units = rest,
            .max_scores = rest + kTileLanes,
            .weights = rest + 2 * kTileLanes};
  }

  KeyRange seen_by(int first_query, int end_query) const {
    if (task_.window == 0) return {0, task_.length};
    return {larger(first_query - task_.window + 1, 0),
            smaller(end_query + task_.window - 1, task_.length)};
  }

  void pack_queries(const QueryTile& tile) const {
    const float factor = task_.scale * (task_.softcap == 0 ? kLog2E : 1 / task_.softcap);
    for (int lane = 0; lane < tile.count; lane += kLanes) {
      float* packed = tile.packed + lane;
      Vec squares{};
      for (ptrdiff_t column = 0; column < task_.size; column += kLanes) {
        Vec square[kLanes];
        RELIGHT_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          const int query = tile.first + smaller(lane + i, tile.count - 1);
          square[i] =
              load_first(task_.queries + query * task_.stride + column, task_.size - column);
        }
        transpose(square);
        RELIGHT_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if constexpr (kIsFixed) squares = fma(square[i], square[i], squares);
          store(packed + (column + i) * kTileLanes, square[i]);
          store(tile.totals + (column + i) * kTileLanes + lane, Vec{});
        }
      }
      Vec units = splat(factor);
      if constexpr (kIsFixed) {
        const LaneScales scales(squares);
        units *= scales.units;
        pair_up(packed, task_.size, scales);
      }
      store(tile.units + lane, units);
      store(tile.max_scores + lane, splat(std::numeric_limits<float>::lowest()));
      store(tile.weights + lane, Vec{});
    }
  }

  // Turns `count` vectors of a tile's array into half as many of words, in place.
  RELIGHT_INLINE static void pair_up(float* lanes, int count, const LaneScales& scales) {
    for (ptrdiff_t i = 0; i < count; i += 2) {
      const Vec high = i + 1 < count ? load(lanes + (i + 1) * kTileLanes) : Vec{};
      store(lanes + i / 2 * kTileLanes, scales.pairs(load(lanes + i * kTileLanes), high));
    }
  }

  // To [keys][words of a head]. A block has one scale, from a bound on the norm of its longest key.
  void pack_keys(const float* keys, int count) {
    [[maybe_unused]] FixedScale scale{};
    if constexpr (kIsFixed) {
      Int most{};  // Compared as integers, so that a NaN is not lost.
      for (int key = 0; key < count; ++key) {
        Vec squares{};
        for (int column = 0; column < task_.size; column += kLanes) {
          const Vec some = load_first(keys + key * task_.stride + column, task_.size - column);
          squares = fma(some, some, squares);
        }
        const Int bits = as<Int>(abs(squares));
        most = bits > most ? bits : most;
      }
      const float norm = __builtin_sqrtf(sum_of(as<Vec>(most))) * (kInputNorm / kWeightNorm);
      const float largest = __builtin_sqrtf(max_of(as<Vec>(most)));
      scale = FixedScale::fitting(largest > norm ? largest : norm, kInputNorm);
      key_unit_ = scale.unit;
    }
    for (int key = 0; key < count; ++key, keys += task_.stride) {
      auto* out = reinterpret_cast<typename Math::Input*>(keys_) + key * padded_;
      for (int column = 0; column < task_.size; column += kLanes) {
        const Vec some = load_first(keys + column, task_.size - column);
        if constexpr (kIsFixed) {
          store_narrowed(out + column, scale.codes(some));
        } else {
          store(out + column, some);
        }
      }
    }
  }

  // To [words of keys][columns], with a scale for each column.
  void pack_values(const float* values, int count) const {
    for (int column = 0; column < task_.size; column += kLanes) {
      const auto value_of = [&](int key) {
        return load_first(values + key * task_.stride + column, task_.size - column);
      };
      if constexpr (kIsFixed) {
        Vec squares{};
        for (int key = 0; key < count; ++key) squares = fma(value_of(key), value_of(key), squares);
        const LaneScales scales(squares);
        store(value_units_ + column, scales.units);
        for (int key = 0; key < count; key += 2) {
          store(values_ + key / 2 * padded_ + column,
                scales.pairs(value_of(key), key + 1 < count ? value_of(key + 1) : Vec{}));
        }
      } else {
        for (int key = 0; key < count; ++key)
          store(values_ + key * padded_ + column, value_of(key));
      }
    }
  }

  // Calls take(sum, row, lane) with each sum over `steps` of a word of `lanes` times one of a row.
  template <int kVectors>
  RELIGHT_INLINE static void multiply(const float* lanes, int steps, const float* words,
                                      ptrdiff_t to_next_row, ptrdiff_t to_next_step, auto take) {
    using Operand = typename Math::Operand;
    typename Math::Sum sums[kTileHeight][kVectors]{};
    for (; steps > 0; --steps, lanes += kTileLanes, words += to_next_step) {
      Operand own[kVectors];
      RELIGHT_UNROLL
      for (ptrdiff_t i = 0; i < kVectors; ++i) own[i] = load<Operand>(lanes + i * kLanes);
      RELIGHT_UNROLL
      for (int row = 0; row < kTileHeight; ++row) {
        const auto shared = as<Operand>(Int{} + load<int32_t>(words + row * to_next_row));
        RELIGHT_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          sums[row][i] = Math::multiply_add(own[i], shared, sums[row][i]);
        }
      }
    }
    RELIGHT_UNROLL
    for (int row = 0; row < kTileHeight; ++row) {
      RELIGHT_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        take(__builtin_convertvector(sums[row][i], Vec), row, i * kLanes);
      }
    }
  }

  // Past the last key it scores whatever the scratch holds, which nothing reads.
  template <int kVectors>
  [[gnu::noinline]] void score(const QueryTile& tile, KeyRange keys, Scores& scores) const {
    const ptrdiff_t words = padded_ / kDepth;
    const int steps = (task_.size + kDepth - 1) / kDepth;
    Vec units[kVectors];
    RELIGHT_UNROLL
    for (ptrdiff_t i = 0; i < kVectors; ++i) units[i] = load(tile.units + i * kLanes) * key_unit_;
    for (int key = keys.begin; key < keys.end; key += kTileHeight) {
      multiply<kVectors>(tile.packed, steps, keys_ + key * words, words, 1,
                         [&](Vec sum, int row, int lane) {
                           store(&scores[key + row][lane], sum * units[lane / kLanes]);
                         });
    }
  }

  // The bias and the window depend only on the distance, so a key's lanes are a run of one strip.
  void cap_bias_and_mask(const QueryTile& tile, int block, KeyRange keys, Scores& scores) const {
    float strip[kEncoderKeys + kTileLanes];
    for (int i = 0; i < keys.end - keys.begin + kTileLanes; ++i) {
      const int distance = block + keys.end - 1 - tile.first - i;
      const int radius = task_.bias_radius;
      strip[i] = task_.bias ? task_.bias[larger(smaller(distance, radius), -radius)] * kLog2E : 0;
      if (task_.window != 0 && larger(distance, -distance) >= task_.window) strip[i] = -kInfinity;
    }
    for (int key = keys.begin; key < keys.end; ++key) {
      for (int lane = 0; lane < tile.count; lane += kLanes) {
        Vec score = load(&scores[key][lane]);
        if (task_.softcap != 0) score = tanh(score) * (task_.softcap * kLog2E);
        store(&scores[key][lane], score + load(&strip[keys.end - 1 - key + lane]));
      }
    }
  }

  // Turns scores into words of weights. It gives what a word is worth, and the factor that takes
  // earlier totals to the new largest score.
  template <int kVectors>
  [[gnu::noinline]] static void softmax(const QueryTile& tile, KeyRange keys, Scores& scores,
                                        Vec* units, Vec* decays) {
    Vec most[kVectors];
    RELIGHT_UNROLL
    for (ptrdiff_t i = 0; i < kVectors; ++i) most[i] = load(tile.max_scores + i * kLanes);
    for (int key = keys.begin; key < keys.end; ++key) {
      RELIGHT_UNROLL
      for (ptrdiff_t i = 0; i < kVectors; ++i)
        most[i] = max(most[i], load(&scores[key][i * kLanes]));
    }
    Vec sums[kVectors]{};
    Vec squares[kVectors]{};
    for (int key = keys.begin; key < keys.end; ++key) {
      RELIGHT_UNROLL
      for (ptrdiff_t i = 0; i < kVectors; ++i) {
        const Vec weights = exp2(load(&scores[key][i * kLanes]) - most[i]);
        store(&scores[key][i * kLanes], weights);
        sums[i] += weights;
        if constexpr (kIsFixed) squares[i] = fma(weights, weights, squares[i]);
      }
    }
    RELIGHT_UNROLL
    for (ptrdiff_t i = 0; i < kVectors; ++i) {
      decays[i] = exp2(load(tile.max_scores + i * kLanes) - most[i]);
      store(tile.max_scores + i * kLanes, most[i]);
      store(tile.weights + i * kLanes, fma(load(tile.weights + i * kLanes), decays[i], sums[i]));
      if constexpr (kIsFixed) {
        const LaneScales scales(squares[i]);
        units[i] = scales.units;
        pair_up(&scores[keys.begin][i * kLanes], keys.end - keys.begin, scales);
      }
    }
  }

  template <int kVectors>
  [[gnu::noinline]] void weigh(const QueryTile& tile, KeyRange keys, const Scores& weights,
                               const Vec* units, const Vec* decays) const {
    const int steps = (keys.end - keys.begin + kDepth - 1) / kDepth;
    const float* values = values_ + keys.begin / kDepth * padded_;
    for (ptrdiff_t column = 0; column < task_.size; column += kTileHeight) {
      float* totals = tile.totals + column * kTileLanes;
      const float* value_units = value_units_ + column;
      multiply<kVectors>(weights[keys.begin], steps, values + column, 1, padded_,
                         [&](Vec sum, ptrdiff_t row, int lane) {
                           if constexpr (kIsFixed) sum *= units[lane / kLanes] * value_units[row];
                           float* total = totals + row * kTileLanes + lane;
                           store(total, fma(load(total), decays[lane / kLanes], sum));
                         });
    }
  }

  template <int kVectors>
  void gather(const QueryTile& tile, int block, KeyRange keys) const {
    alignas(kCacheLine) Scores scores;
    score<kVectors>(tile, keys, scores);
    if (task_.softcap != 0 || task_.window != 0 || task_.bias != nullptr) {
      cap_bias_and_mask(tile, block, keys, scores);
    }
    Vec units[kVectors];
    Vec decays[kVectors];
    softmax<kVectors>(tile, keys, scores, units, decays);
    weigh<kVectors>(tile, keys, scores, units, decays);
  }

  void write_out(const QueryTile& tile) const {
    for (int lane = 0; lane < tile.count; lane += kLanes) {
      const Vec shares = 1 / load(tile.weights + lane);
      for (ptrdiff_t column = 0; column < task_.size; column += kLanes) {
        Vec square[kLanes];
        RELIGHT_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          square[i] = load(tile.totals + (column + i) * kTileLanes + lane) * shares;
        }
        transpose(square);
        float* out = task_.out + (tile.first + lane) * task_.out_stride + column;
        for (int i = 0; i < smaller(tile.count - lane, kLanes); ++i) {
          store_first(out + i * task_.out_stride, square[i], task_.size - column);
        }
      }
    }
  }

  const EncoderTask task_;
  const ptrdiff_t padded_;
  float* const keys_;
  float* const values_;
  float* const value_units_;
  float* const tiles_;
  float key_unit_ = 1;
};

template <Format kFormat>
void attend_both_ways(const EncoderTask& task) {
  Attending<kFormat>(task).run();
}

}  // namespace

void add_encoder_kernels(Kernels& kernels) {
  constexpr Format kNarrow = kHasFixedPoint ? Format::kFixed16 : Format::kF32;
  kernels.encoder = {.attend = attend_both_ways<Format::kF32>,
                     .attend_narrow = attend_both_ways<kNarrow>};
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
