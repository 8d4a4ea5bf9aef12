#include "worker/backend/cpu/kernels/attention/softmax.h"
#include "worker/backend/cpu/kernels/attention/unfold.h"
#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

constexpr int kTilePages = kKeyTile / kPageSlots;

// A kFixed16 query's unit follows the codes of its first block.
constexpr size_t kQueryUnitOffset = kBlockDepth * sizeof(int16_t);

RELIGHT_INLINE const PageScales& scales_of(const std::byte* page, const HeadShape& shape) {
  return *reinterpret_cast<const PageScales*>(page + shape.scales_offset(Format::kFixed16));
}

// Pages are too short for the hardware to look ahead. So while a pass reads page i, it fetches
// `bytes` bytes from pages[i] + offset, at an even pace.
struct Ahead {
  const std::byte* const* pages;
  unsigned offset;
  unsigned bytes;

  RELIGHT_INLINE Ahead share(unsigned part, unsigned parts) const {
    return {pages, offset + part * bytes / parts, (bytes + parts - 1) / parts};
  }
};

// Some columns of a tile's values.
struct Values {
  const std::byte* const* pages;
  size_t offset;  // In each page.
  int columns;
  int first_column;  // Among the head's.
  int keys_at_once;  // So many are taken through all of the columns before the next.
};

template <Format kFormat, int kRows>
[[gnu::noinline]] void score(const KeyTileTask& task, const Queries& queries, Ahead ahead) {
  using Sums = Tile<kFormat, kRows>;
  using Input = typename Arithmetic<kFormat>::Input;
  static_assert(Sums::kWidth % kPageSlots == 0);
  constexpr int kStepBytes = kPageSlots * lane_bytes(kFormat);
  constexpr int kPagesAtOnce = Sums::kWidth / kPageSlots;
  const unsigned steps = task.shape.padded_size / lane_depth(kFormat);
  const size_t pace = (ahead.bytes + steps - 1) / steps;
  const size_t block_stride = task.query_stride;

  const KeyRange keys = widen(queries.keys, Sums::kWidth);
  for (unsigned key = keys.begin; key < keys.end; key += Sums::kWidth) {
    const std::byte* pages[kPagesAtOnce];
    const std::byte* fetched[kPagesAtOnce];
    RELIGHT_UNROLL
    for (int i = 0; i < kPagesAtOnce; ++i) {
      pages[i] = task.pages[key / kPageSlots + i];
      fetched[i] = ahead.pages[key / kPageSlots + i];
    }
    Sums tile;
    const std::byte* block = queries.packed;
    for (size_t offset = 0, next = ahead.offset; offset < steps * kStepBytes;
         block += block_stride) {
      for (int k = 0; k < kBlockDepth; k += lane_depth(kFormat), offset += kStepBytes) {
        RELIGHT_UNROLL
        for (const std::byte* page : fetched) __builtin_prefetch(page + next);
        next += pace;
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
        const PageScales& scales = scales_of(pages[i * kLanes / kPageSlots], task.shape);
        key_units[i] = load(&scales.keys[i * kLanes % kPageSlots]);
      }
    }
    Scores* const scores = queries.scores;
    const std::byte* query_units = queries.packed + kQueryUnitOffset;
    tile.for_each([&](auto sum, ptrdiff_t row, ptrdiff_t vector) {
      Vec value = __builtin_convertvector(sum, Vec);
      if constexpr (kFormat == Format::kFixed16) {
        value *= key_units[vector];
        value *= load<float>(query_units + row * kQueryBlockBytes);
      }
      store(&scores[row].of_keys[key + vector * kLanes], value);
    });
  }
}

// Adds a tile's width of the values of `keys`, which begin and end with a lane.
template <Format kFormat, int kRows>
RELIGHT_INLINE void add_values(Tile<kFormat, kRows>& tile, const Values& values, KeyRange keys,
                               const Scores* scores, Ahead ahead) {
  constexpr int kDepth = lane_depth(kFormat);
  constexpr int kLines =
      (Tile<kFormat, kRows>::kWidth * lane_bytes(kFormat) + kCacheLine - 1) / kCacheLine;
  constexpr int kFetches = kLines * kPageSlots / kDepth;
  const auto* weights = reinterpret_cast<const typename Arithmetic<kFormat>::Input*>(scores);
  const size_t step_bytes = size_t{1} * values.columns * lane_bytes(kFormat);
  const size_t pace = (ahead.bytes + kFetches - 1) / kFetches;
  for (size_t key = keys.begin, end = keys.end; key < end;) {
    const size_t page = key / kPageSlots;
    const size_t page_end = (page + 1) * kPageSlots < end ? (page + 1) * kPageSlots : end;
    const std::byte* lanes =
        values.pages[page] + values.offset + key % kPageSlots / kDepth * step_bytes;
    const std::byte* next = ahead.pages[page] + ahead.offset;
    do {
      RELIGHT_UNROLL
      for (int line = 0; line < kLines; ++line, next += pace) __builtin_prefetch(next);
      tile.step(lanes, weights + key, sizeof(Scores));
      lanes += step_bytes;
      key += kDepth;
    } while (key < page_end);
  }
}

// The last value may share its lanes with a stale one, which as a float may be a NaN.
template <int kRows>
RELIGHT_INLINE void add_lone_value(Tile<Format::kBF16, kRows>& tile, const Values& values,
                                   unsigned key, const Scores* scores) {
  using Input = Arithmetic<Format::kBF16>::Input;
  const std::byte* lanes = values.pages[key / kPageSlots] + values.offset +
                           key % kPageSlots * sizeof(uint16_t) * values.columns;
  constexpr int kVectors = tile_vectors(kRows);
  Bits alone[kVectors];
  RELIGHT_UNROLL
  for (int i = 0; i < kVectors; ++i) alone[i] = load<Bits>(lanes + i * sizeof(Bits)) & 0xffff;
  tile.step(reinterpret_cast<const std::byte*>(alone), reinterpret_cast<const Input*>(scores) + key,
            sizeof(Scores));
}

// Between runs of keys the sums wait in the partials, unconverted, so the runs change no bit.
template <Format kFormat, int kRows>
[[gnu::noinline]] void weigh_values(const KeyTileTask& task, const Queries& queries,
                                    const Values& values, Ahead ahead) {
  using Sums = Tile<kFormat, kRows>;
  constexpr int kDepth = lane_depth(kFormat);
  constexpr bool kSplitsLastPair = kFormat == Format::kBF16;
  const int begin = queries.keys.begin / kDepth * kDepth;
  const int end = (queries.keys.end + (kSplitsLastPair ? 0 : kDepth - 1)) / kDepth * kDepth;
  const ptrdiff_t floats = partial_floats(task.shape.value_size());
  const Scores* const scores = queries.scores;
  const Ahead first_share = ahead.share(0, values.columns / Sums::kWidth);

  KeyRange keys{begin, begin};
  do {
    const int boundary = (keys.end | (values.keys_at_once - 1)) + 1;
    keys = {keys.end, boundary < end ? boundary : end};
    Values strip = values;
    Ahead share = first_share;
    for (int column = 0; column < values.columns; column += Sums::kWidth) {
      float* out = queries.partials + values.first_column + column;
      Sums tile;
      if (keys.begin != begin) {
        tile.for_each([&](auto& sum, ptrdiff_t row, ptrdiff_t vector) {
          sum = load<typename Sums::Math::Sum>(&out[row * floats + vector * kLanes]);
        });
      }
      add_values(tile, strip, keys, scores, share);
      if constexpr (kSplitsLastPair) {
        if (keys.end == end && end < queries.keys.end) add_lone_value(tile, strip, end, scores);
      }
      if constexpr (kFormat == Format::kFixed16) {
        if (keys.end == end) {
          tile.for_each([&](Int& sum, int row, int) {
            sum = as<Int>(__builtin_convertvector(sum, Vec) * scores[row].unit);
          });
        }
      }
      tile.for_each([&](auto sum, ptrdiff_t row, ptrdiff_t vector) {
        store(&out[row * floats + vector * kLanes], sum);
      });
      strip.offset += Sums::kWidth * lane_bytes(kFormat);
      share.offset += share.bytes;
    }
  } while (keys.end < end);
}

template <Format kFormat>
class TileAttention {
 public:
  RELIGHT_INLINE explicit TileAttention(const KeyTileTask& task)
      : task_(task), passes_((task.count + kTileQueries - 1) / kTileQueries) {
    if constexpr (kFormat == Format::kFixed16) gather_value_units();
  }

  RELIGHT_INLINE void run() const {
    if (task_.shape.latent_size != 0) return attend_to_latents();
    if (passes_ == 1) return attend_in_one_pass();
    // The passes share out the next tile, so that memory is busy for as long as the arithmetic is.
    const Ahead keys{task_.next_pages.data(), 0, half_page_};
    const Ahead values{task_.next_pages.data(), half_page_, half_page_};
    // Down a wide head's columns, the values would all compete for a few sets of the cache.
    const int keys_at_once = task_.shape.padded_size > 128 ? kKeysAtOnce : kKeyTile;
    for (int pass = 0; pass < passes_; ++pass) {
      Queries queries = queries_of(pass);
      queries.scores = reinterpret_cast<Scores*>(task_.scores);
      fetch_heads(queries, 0);
      find_weights(queries, keys.share(pass, passes_));
      fetch_heads(queries, 1);
      weigh(queries, stored_values(keys_at_once), values.share(pass, passes_));
    }
  }

 private:
  static constexpr int kKeysAtOnce = 2 * kPageSlots;

  // Decoding waits for memory. It reads each page from start to end, and fetches just ahead of
  // itself, into the first-level cache.
  RELIGHT_INLINE void attend_in_one_pass() const {
    constexpr unsigned kDistance = 8192;
    const Queries queries = queries_of(0);
    const int first = queries.keys.begin / kPageSlots;
    const int end = (queries.keys.end + kPageSlots - 1) / kPageSlots;
    const std::byte* in_order[3 * kTilePages];
    for (int page = 0; page < end; ++page) in_order[page] = task_.pages[page];
    for (int page = first; page < end; ++page) {
      in_order[end - first + page] = task_.pages[page] + half_page_;
    }
    for (int page = 0; page < kTilePages; ++page) {
      in_order[2 * end - first + page] = task_.next_pages[page];
    }
    const unsigned lead = 2 * half_page_ < kDistance ? kDistance / half_page_ : 2;
    const std::byte* const* ahead = &in_order[lead < kTilePages / 2 ? lead : kTilePages / 2];
    find_weights(queries, {ahead, 0, half_page_});
    weigh(queries, stored_values(kKeysAtOnce), {ahead + end - first, 0, half_page_});
  }

  // Each block is unfolded once, and stays in the first-level cache while all queries pass.
  RELIGHT_INLINE void attend_to_latents() const {
    constexpr size_t kBlockBytes = key_bytes(kFormat, kBlockDepth);
    const Ahead next{task_.next_pages.data(), 0, half_page_};
    for (int pass = 0; pass < passes_; ++pass) {
      find_weights(queries_of(pass), next.share(pass, 2 * passes_));
    }
    alignas(kCacheLine) std::byte unfolded[kTilePages][kBlockBytes];
    const std::byte* pages[kTilePages];
    for (int page = 0; page < kTilePages; ++page) pages[page] = unfolded[page];
    const int blocks = task_.shape.latent_size / kBlockDepth;
    const int end = task_.visible[task_.count - 1].end;
    for (int block = 0; block < blocks; ++block) {
      for (int page = task_.visible[0].begin / kPageSlots; page * kPageSlots < end; ++page) {
        unfold<kFormat>(task_.pages[page] + block * kBlockBytes, unfolded[page]);
      }
      const Values values{pages, 0, kBlockDepth, block * kBlockDepth, kKeyTile};
      for (int pass = 0; pass < passes_; ++pass) {
        weigh(queries_of(pass), values,
              next.share((blocks + block) * passes_ + pass, 2 * blocks * passes_));
      }
    }
  }

  RELIGHT_INLINE Queries queries_of(int pass) const {
    const int first = pass * task_.count / passes_;
    const int count = (pass + 1) * task_.count / passes_ - first;
    const KeyRange* visible = task_.visible + first;
    return {.packed = task_.queries + first * kQueryBlockBytes,
            .visible = visible,
            .count = count,
            .scores = reinterpret_cast<Scores*>(task_.scores) + first,
            .partials = task_.partials + first * partial_floats(task_.shape.value_size()),
            .keys = {visible[0].begin, visible[count - 1].end}};
  }

  RELIGHT_INLINE void fetch_heads(const Queries& queries, int which) const {
    if (task_.heads_ahead == nullptr) return;
    const auto* heads = task_.heads_ahead + (queries.visible - task_.visible);
    for (int row = 0; row < queries.count; ++row) {
      for (int i = 0; i < task_.shape.size; i += kCacheLine / sizeof(float)) {
        __builtin_prefetch(heads[row][which] + i, 0, 2);
      }
    }
  }

  RELIGHT_INLINE Values stored_values(int keys_at_once) const {
    return {task_.pages.data(), half_page_, task_.shape.padded_size, 0, keys_at_once};
  }

  void find_weights(const Queries& queries, Ahead ahead) const {
    with_rows<kTileQueries>(queries.count,
                            [&](auto rows) { score<kFormat, rows()>(task_, queries, ahead); });
    softmax<kFormat>(task_, queries, value_units_);
  }

  void weigh(const Queries& queries, const Values& values, Ahead ahead) const {
    with_rows<kTileQueries>(queries.count, [&](auto rows) {
      weigh_values<kFormat, rows()>(task_, queries, values, ahead);
    });
  }

  // A stale slot's unit may be a NaN, which even a weight of 0 would pass on.
  RELIGHT_INLINE void gather_value_units() {
    const KeyRange seen{task_.visible[0].begin, task_.visible[task_.count - 1].end};
    for (int key = 0; key < kKeyTile; key += kLanes) {
      const PageScales& scales = scales_of(task_.pages[key / kPageSlots], task_.shape);
      const Int keys = as<Int>(count_from(key));
      const Vec some = load(&scales.values[key % kPageSlots]);
      store(&value_units_[key], ((keys >= seen.begin) & (keys < seen.end)) ? some : Vec{});
    }
    for (const std::byte* page : task_.next_pages) {
      __builtin_prefetch(scales_of(page, task_.shape).keys, 0, 2);
      __builtin_prefetch(scales_of(page, task_.shape).values, 0, 2);
    }
  }

  const KeyTileTask& task_;
  const int passes_;  // Over the tile, each with as many queries as have their sums in registers.
  const unsigned half_page_ =
      key_bytes(kFormat, task_.shape.padded_size);   // Or all of a latent one.
  alignas(kCacheLine) float value_units_[kKeyTile];  // Only kFixed16 has them.
};

template <Format kFormat>
void attend(const KeyTileTask& task) {
  TileAttention<kFormat>(task).run();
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
