// Products with integer weights. A few rows unpack each code as they multiply it, and more rows
// unpack a stretch of the panel first. The integers are exact and the floats are added in one
// order, so both give the same bits.

#include "worker/backend/cpu/kernels/products/inputs.h"
#include "worker/backend/cpu/kernels/products/outputs.h"
#include "worker/backend/cpu/kernels/products/products.h"
#include "worker/backend/cpu/kernels/products/running_sums.h"
#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

// Each number of rows is compiled apart, for each format, so there are no more of them than pay.
// Tall tiles pay only where one instruction multiplies a whole lane.
constexpr int kTileRows = ByteDot::kParts > 1 && kIntegerTileRows > 6 ? 6 : kIntegerTileRows;
// So many rows unpack their codes as they go.
constexpr int kMostPackedRows =
    kTileRows <= 4 || (ByteDot::kParts == 1 && kTileRows <= 6) ? kTileRows : 4;

// And so many tiles each unpack them again. That costs less than a pass that only unpacks, during
// which nothing is multiplied.
constexpr int most_packed_tiles(Format format) {
  if (kMostPackedRows < kTileRows || kLanes < 16) return 1;
  if (format == Format::kInt8) return std::numeric_limits<int>::max();
  return format == Format::kInt4 || format == Format::kLean4 ? 3 : 2;
}

// A quad is four terms: a byte of each output's lane.
constexpr int kQuads = kBlockDepth / 4;
constexpr ptrdiff_t kQuadBytes = 4 * kPanelWidth;
// The portable layer takes so many instructions for one that a loop costs nothing.
[[maybe_unused]] constexpr int kUnrolledQuads = ByteDot::kParts == 4 ? 1 : kQuads;

// The unsigned codes of a quad. `lanes` is within the first line of a block.
template <Format kFormat>
RELIGHT_INLINE Int codes_of(const std::byte* lanes, int quad) {
  if constexpr (kFormat == Format::kInt8) return load<Int>(lanes + quad * kQuadBytes);
  Bits codes = load<Bits>(lanes + quad / 2 * kQuadBytes) >> (quad % 2 * 4) & 0x0f0f0f0f;
  if constexpr (kFormat == Format::kLean5) {
    const Bits fifths = load<Bits>(lanes + block_bytes(Format::kLean4));
    codes |= (quad < 4 ? fifths << (4 - quad) : fifths >> (quad - 4)) & 0x10101010;
  }
  if constexpr (is_fp4(kFormat)) return look_up(kFp4Codes, as<Int>(codes));
  return as<Int>(codes);
}

// One block of a panel, as it is stored. Each accessor gives a vector of outputs, from `column`.
template <Format kFormat>
struct PackedBlock {
  const std::byte* codes;
  const std::byte* header;  // With byte scales, at those of the block's first run.

  RELIGHT_INLINE Int weights(ptrdiff_t column, int quad, int part) const {
    return Arithmetic<kFormat>::weights(codes_of<kFormat>(codes + 4 * column, quad), part);
  }

  // NVFP4's are divided by kFp8ReadScale. MXFP4's smallest, 2^-127, reads as 0.
  RELIGHT_INLINE Vec scales(ptrdiff_t column, ptrdiff_t run) const {
    if constexpr (kFormat == Format::kNvfp4) return load_fp8(header + run * kPanelWidth + column);
    if constexpr (kFormat == Format::kMxfp4) {
      return as<Vec>(as<Bits>(load_widened<uint8_t>(header + column)) << 23);
    }
    if constexpr (is_lean(kFormat)) {
      return __builtin_convertvector(load_widened<int8_t>(header + column), Vec);
    }
    return load_f16(header + 2 * column);
  }

  // How far each zero point is from the middle code, times its scale.
  RELIGHT_INLINE Vec zeros(ptrdiff_t column) const {
    constexpr float kMiddle = middle_code(kFormat);
    return (load_f16(header + 2 * (kPanelWidth + column)) - kMiddle) * scales(column, 0);
  }
};

// Gives a panel's blocks in turn.
template <Format kFormat>
class BlockReader {
 public:
  RELIGHT_INLINE explicit BlockReader(const PanelTask& task)
      : next_(task.panel),
        header_(task.slice.header),
        header_bytes_(task.shape.header_bytes),
        blocks_per_group_(task.shape.blocks_per_group),
        left_in_group_(task.slice.left_in_group) {}

  RELIGHT_INLINE const std::byte* place() const { return next_; }

  RELIGHT_INLINE PackedBlock<kFormat> next() {
    if (left_in_group_-- == 0) {
      header_ = next_;
      next_ += header_bytes_;
      left_in_group_ = blocks_per_group_ - 1;
    } else if constexpr (has_byte_scales(kFormat)) {
      header_ += kPanelWidth;
    }
    next_ += block_bytes(kFormat);
    return {next_ - block_bytes(kFormat), header_};
  }

 private:
  const std::byte* next_;
  const std::byte* header_;
  int header_bytes_;
  int blocks_per_group_;
  int left_in_group_;
};

// Of the formats that are multiplied alike once they are unpacked, the one that stands for all.
constexpr Format kin_of(Format format) {
  if (format == Format::kNvfp4) return format;
  return format == Format::kInt8 || std::is_same_v<ByteDot, NibbleDot> ? Format::kInt8
                                                                       : Format::kInt4;
}

// The same block, ready to be multiplied.
template <Format kKin>
struct alignas(kCacheLine) UnpackedBlock {
  static constexpr int kParts = Arithmetic<kKin>::kParts;
  static constexpr int kRuns = InputBlock<kKin>::kRuns;

  int32_t all_weights[kQuads][kParts][kPanelWidth];
  float all_scales[kRuns][kPanelWidth];
  float all_zeros[kPanelWidth];

  template <Format kFormat>
  RELIGHT_INLINE void assign(const PackedBlock<kFormat> block, bool has_zero_points) {
    for (ptrdiff_t column = 0; column < kPanelWidth; column += kLanes) {
      Int unpacked[kQuads][kParts];  // Or each store would have the codes loaded again.
#pragma GCC unroll kUnrolledQuads
      for (int quad = 0; quad < kQuads; ++quad) {
        RELIGHT_UNROLL
        for (int part = 0; part < kParts; ++part)
          unpacked[quad][part] = block.weights(column, quad, part);
      }
#pragma GCC unroll kUnrolledQuads
      for (int quad = 0; quad < kQuads; ++quad) {
        RELIGHT_UNROLL
        for (int part = 0; part < kParts; ++part)
          store(&all_weights[quad][part][column], unpacked[quad][part]);
      }
      RELIGHT_UNROLL
      for (int run = 0; run < kRuns; ++run)
        store(&all_scales[run][column], block.scales(column, run));
      if (has_zero_points) store(&all_zeros[column], block.zeros(column));
    }
  }

  RELIGHT_INLINE Int weights(ptrdiff_t column, int quad, int part) const {
    return load<Int>(&all_weights[quad][part][0] + column);
  }
  RELIGHT_INLINE Vec scales(ptrdiff_t column, ptrdiff_t run) const {
    return load(&all_scales[run][0] + column);
  }
  RELIGHT_INLINE Vec zeros(ptrdiff_t column) const { return load(&all_zeros[0] + column); }
};

// Scales a run's integer sums and adds them to the running sums.
template <bool kHasZeroPoints, Format kFormat, int kRows>
RELIGHT_INLINE void add_run(RunningSums<kRows>& running, const Tile<kFormat, kRows>& tile,
                            const auto& block, ptrdiff_t column, int run,
                            const InputBlock<kFormat>* inputs) {
  using Math = Arithmetic<kFormat>;
  RELIGHT_UNROLL
  for (ptrdiff_t vector = 0; vector < Tile<kFormat, kRows>::kVectors; ++vector) {
    const Vec scales = block.scales(column + vector * kLanes, run);
    const Vec minus_rounder = scales * -kRounder;  // Exact, since a scale has only 11 bits.
    Vec zeros{};
    if constexpr (kHasZeroPoints) zeros = block.zeros(column + vector * kLanes);
    RELIGHT_UNROLL
    for (ptrdiff_t row = 0; row < kRows; ++row) {
      Int sum = tile.sums[row][vector];
      if constexpr (SumsInHalves<Math>) sum = Math::add_halves(sum);
      Vec scaled = InputBlock<kFormat>::kSumsAreFloats ? fma(as<Vec>(sum), scales, minus_rounder)
                                                       : __builtin_convertvector(sum, Vec) * scales;
      if constexpr (kHasZeroPoints) scaled = fma(zeros, splat(inputs[row].minus_sum), scaled);
      running.add(row, vector, scaled, inputs[row].scale);
    }
  }
}

// A tile's width of one block, from `column`. It calls fetch(quad) before each quad.
template <Format kFormat, int kRows>
RELIGHT_INLINE void add_block(RunningSums<kRows>& running, const auto& block, ptrdiff_t column,
                              const InputBlock<kFormat>* inputs, bool has_zero_points, auto fetch) {
  constexpr int kRuns = InputBlock<kFormat>::kRuns;
  constexpr int kQuadsInRun = kQuads / kRuns;
  RELIGHT_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    Tile<kFormat, kRows> tile;
    tile.for_each([&](Int& sum, int row, int)
                      RELIGHT_INLINED { sum = Int{} + inputs[row].starts[run]; });
#pragma GCC unroll kUnrolledQuads
    for (int i = 0; i < kQuadsInRun; ++i) {
      const int quad = run * kQuadsInRun + i;
      fetch(quad);
      RELIGHT_UNROLL
      for (int part = 0; part < Arithmetic<kFormat>::kParts; ++part) {
        const auto weights_of = [&](ptrdiff_t vector) RELIGHT_INLINED {
          return block.weights(column + vector * kLanes, quad, part);
        };
        tile.add(weights_of, &inputs->values[4 * quad + part * 4 / Arithmetic<kFormat>::kParts],
                 sizeof *inputs);
      }
      // Or the compiler loads the whole block first, and runs out of registers.
      if constexpr (kRows > 1) asm volatile("" ::: "memory");
    }
    running.begin_round();
    if (!has_byte_scales(kFormat) && has_zero_points) {
      add_run<!has_byte_scales(kFormat)>(running, tile, block, column, run, inputs);
    } else {
      add_run<false>(running, tile, block, column, run, inputs);
    }
  }
}

// How many bytes ahead of itself a tile fetches.
struct Lead {
  ptrdiff_t at_first;
  ptrdiff_t lost_each_block;
};

// One tile, through the whole panel.
template <Format kFormat, int kRows>
[[gnu::noinline]] void multiply_packed(const PanelTask& task,
                                       const InputBlock<kFormat>* first_inputs, Lead lead,
                                       PanelSums* sums) {
  constexpr int kPasses = kPanelWidth / Tile<kFormat, kRows>::kWidth;
  // Enough for a block and the largest header.
  constexpr int kLines = block_bytes(kFormat) / kCacheLine + (has_byte_scales(kFormat) ? 1 : 2);
  constexpr int kLinesInPass = (kLines + kPasses - 1) / kPasses;
  constexpr int kLinesInQuad = (kLinesInPass + kQuads - 1) / kQuads;
  const int blocks = task.shape.blocks;
  const bool has_zero_points = task.shape.has_zero_points;
  // With several passes, all of them take a stretch that stays in the first-level cache.
  constexpr int kStretch = kPasses == 1 ? std::numeric_limits<int>::max() : 4;
  BlockReader<kFormat> start(task);
  for (int first = 0, end = 0; first < blocks; first = end) {
    end = blocks - first < kStretch ? blocks : first + kStretch;
    BlockReader<kFormat> reader = start;
#pragma GCC unroll 1
    for (ptrdiff_t pass = 0; pass < kPasses; ++pass) {
      const ptrdiff_t column = pass * Tile<kFormat, kRows>::kWidth;
      RunningSums<kRows> running(sums, column, first > 0 || task.slice.resumes());
      const InputBlock<kFormat>* inputs = first_inputs + ptrdiff_t{first} * kRows;
      reader = start;
      for (int block = first; block < end; ++block, inputs += kRows) {
        const std::byte* ahead = reader.place() + lead.at_first - block * lead.lost_each_block +
                                 pass * kLinesInPass * kCacheLine;
        const auto fetch = [&](int quad) RELIGHT_INLINED {
          RELIGHT_UNROLL
          for (int i = 0; i < kLinesInQuad; ++i) {
            const int line = quad * kLinesInPass / kQuads + i;
            if (line < (quad + 1) * kLinesInPass / kQuads)
              __builtin_prefetch(ahead + line * kCacheLine);
          }
        };
        add_block(running, reader.next(), column, inputs, has_zero_points, fetch);
      }
      running.finish();
    }
    start = reader;
  }
}

// Consecutive blocks of a panel, unpacked. They stay in the first-level cache while tiles pass.
template <Format kKin>
struct Stretch {
  static constexpr int kMostBlocks = (23 << 10) / sizeof(UnpackedBlock<kKin>);

  UnpackedBlock<kKin> blocks[kMostBlocks];
  int count;
  bool resumes;
  bool has_zero_points;
};

template <Format kKin, int kRows>
[[gnu::noinline]] void multiply_unpacked(const Stretch<kKin>& stretch,
                                         const InputBlock<kKin>* first_inputs,
                                         Prefetcher& shared_prefetcher, PanelSums* sums) {
  constexpr int kPasses = kPanelWidth / Tile<kKin, kRows>::kWidth;
  Prefetcher prefetcher{shared_prefetcher.next, (shared_prefetcher.stride + kPasses - 1) / kPasses};
  const bool has_zero_points = stretch.has_zero_points;
  const UnpackedBlock<kKin>* const end = stretch.blocks + stretch.count;
#pragma GCC unroll 1
  for (ptrdiff_t column = 0; column < kPanelWidth; column += Tile<kKin, kRows>::kWidth) {
    RunningSums<kRows> running(sums, column, stretch.resumes);
    const InputBlock<kKin>* inputs = first_inputs;
    for (const UnpackedBlock<kKin>* block = stretch.blocks; block < end; ++block, inputs += kRows) {
      add_block(running, *block, column, inputs, has_zero_points,
                [&](int) RELIGHT_INLINED { prefetcher.advance<kTileRows, kCacheLine>(); });
    }
    running.finish();
  }
  shared_prefetcher.next = prefetcher.next;
}

// Tiles `begin` to `end`, whose sums all fit `sums`, through the whole panel.
template <Format kFormat>
void multiply_tiles(const PanelTask& task, const EvenSplit& stretches, int begin, int end,
                    PanelSums* sums) {
  constexpr Format kKin = kin_of(kFormat);
  static_assert(sizeof(InputBlock<kKin>) == sizeof(InputBlock<kFormat>));
  // Rows are divided evenly among tiles.
  constexpr int kEvenRows = (kTileRows + 1) / 2;
  constexpr int kLeastRows = kEvenRows <= kMostPackedRows ? kEvenRows : kMostPackedRows + 1;
  Stretch<kKin> stretch;
  stretch.has_zero_points = task.shape.has_zero_points;
  BlockReader<kFormat> reader(task);
  for (int64_t part = 0, first = 0; part < stretches.parts; ++part, first += stretch.count) {
    const std::byte* const source = reader.place();
    stretch.count = static_cast<int>(stretches.start(part + 1) - first);
    stretch.resumes = part > 0 || task.slice.resumes();
    for (int i = 0; i < stretch.count; ++i) {
      stretch.blocks[i].assign(reader.next(), stretch.has_zero_points);
    }
    // The tiles share out the next stretch, so that memory is busy for as long as the arithmetic
    // is.
    const size_t fetches = size_t{kQuads} * stretch.count * (end - begin);
    const bool is_last = part + 1 == stretches.parts;
    const bool ends = is_last && task.slice.blocks_after == 0;
    Prefetcher prefetcher{is_last ? task.next : reader.place(),
                          (reader.place() - source + fetches - 1) / fetches};
    int64_t first_row = task.tiles.start(begin);
    PanelSums* own_sums = sums;
    for (int tile = begin; tile < end; ++tile) {
      const auto rows = static_cast<int>(task.tiles.start(tile + 1) - first_row);
      const auto* inputs = inputs_of<InputBlock<kKin>>(task, first_row, rows) + first * rows;
      if (ends) prefetch_outputs(task, first_row, rows);
      with_rows<kTileRows, kLeastRows>(rows, [&](auto count) {
        multiply_unpacked<kKin, count()>(stretch, inputs, prefetcher, own_sums);
      });
      if (ends) write_outputs(task, own_sums, first_row, rows);
      if (stretches.parts > 1 || task.slice.carried != nullptr) own_sums += rows;
      first_row += rows;
    }
  }
}

// One tile fetches just ahead of itself, and several share out the next panel.
template <Format kFormat>
void multiply_packed_tiles(const PanelTask& task) {
  const int tiles = task.end_tile - task.first_tile;
  const auto bytes = static_cast<ptrdiff_t>(task.shape.bytes);
  const ptrdiff_t share = bytes / tiles;
  Lead lead = tiles == 1 ? Lead{2 * kStreamDistance, 0}
                         : Lead{task.next - task.panel, (bytes - share) / task.shape.blocks};
  for_each_tile<InputBlock<kFormat>, kMostPackedRows>(
      task, [&](auto rows, auto* inputs, auto* sums) {
        multiply_packed<kFormat, rows()>(task, inputs, lead, sums);
        lead.at_first += share;
      });
}

template <Format kFormat>
void multiply_integers(const PanelTask& task) {
  const int tiles = task.end_tile - task.first_tile;
  const int64_t rows = task.tiles.start(task.end_tile) - task.tiles.start(task.first_tile);
  if (tiles <= most_packed_tiles(kFormat) && rows <= int64_t{tiles} * kMostPackedRows) {
    return multiply_packed_tiles<kFormat>(task);
  }
  constexpr int kMostBlocks = Stretch<kin_of(kFormat)>::kMostBlocks;
  const EvenSplit stretches{task.shape.blocks, (task.shape.blocks + kMostBlocks - 1) / kMostBlocks};
  if (task.slice.carried != nullptr) {
    return multiply_tiles<kFormat>(task, stretches, task.first_tile, task.end_tile,
                                   task.slice.carried);
  }
  constexpr int kMostTiles = 144 / kTileRows;
  alignas(kCacheLine) PanelSums sums[kMostTiles * kTileRows];
  const EvenSplit groups{tiles, stretches.parts == 1 ? 1 : (tiles + kMostTiles - 1) / kMostTiles};
  for (int group = 0; group < groups.parts; ++group) {
    multiply_tiles<kFormat>(task, stretches, task.first_tile + groups.start(group),
                            task.first_tile + groups.start(group + 1), sums);
  }
}

template <Format... kFormat>
void add_formats(Kernels& kernels) {
  ((kernels.matmul[static_cast<int>(kFormat)] = {.tile_rows = kTileRows,
                                                 .input_block_bytes = sizeof(InputBlock<kFormat>),
                                                 .pack_row = pack_row<kFormat>,
                                                 .multiply = multiply_integers<kFormat>,
                                                 .exercise = exercise<kin_of(kFormat)>}),
   ...);
}

}  // namespace

void add_integer_matmul_kernels(Kernels& kernels) {
  using enum Format;
  add_formats<kInt8, kInt4, kMxfp4, kNvfp4, kLean4, kLean5>(kernels);
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
