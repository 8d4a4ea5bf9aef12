#include "backend/cpu/kernels/inputs.h"
#include "backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

using PanelSums = float[kPanelWidth];

constexpr int tile_rows(Format format) {
  return is_integer(format) ? kIntegerTileRows : kFloatTileRows;
}

// Asks for weights that will be needed soon, a little for each cache line that is multiplied.
struct Prefetcher {
  const std::byte* next;
  size_t stride;

  template <int kBytesRead>
  RELIGHT_INLINE void advance() {
    RELIGHT_UNROLL
    for (int read = 0; read < kBytesRead; read += kCacheLine) {
      __builtin_prefetch(next);
      next += stride;
    }
  }
};

template <Format kFormat, int kRows>
RELIGHT_INLINE void multiply_block(Tile<kFormat, kRows>& tile, const std::byte* lanes,
                                   const InputBlock<kFormat>* inputs, Prefetcher& prefetcher) {
  constexpr int kDepth = lane_depth(kFormat);
#pragma GCC unroll 2
  for (int k = 0; k < kBlockDepth; k += kDepth, lanes += kPanelWidth * lane_bytes(kFormat)) {
    prefetcher.advance<Tile<kFormat, kRows>::kWidth * lane_bytes(kFormat)>();
    tile.step(lanes, &inputs->values[k], sizeof *inputs);
  }
}

// Fills a tile's width of `sums`, from `column`.
template <Format kFormat, int kRows>
  requires(!is_integer(kFormat))
RELIGHT_INLINE void multiply_columns(const PanelTask& task, const InputBlock<kFormat>* inputs,
                                     int column, Prefetcher& prefetcher, PanelSums* sums) {
  Tile<kFormat, kRows> tile;
  const std::byte* next = task.panel;
  for (int block = 0, left_in_group = 0; block < task.shape.blocks; ++block) {
    if (kFormat == Format::kFp8 && left_in_group-- == 0) {
      const float* factors = reinterpret_cast<const float*>(next) + column;
      tile.for_each([&](Vec& sum, int, int vector) { sum *= load(&factors[vector * kLanes]); });
      next += task.shape.header_bytes;
      left_in_group = task.shape.blocks_per_group - 1;
    }
    multiply_block(tile, next + column * lane_bytes(kFormat), inputs, prefetcher);
    next += block_bytes(kFormat);
    inputs += kRows;
  }
  tile.for_each(
      [&](Vec sum, int row, int vector) { store(&sums[row][column + vector * kLanes], sum); });
}

// The integer sums of a block take the registers, and the running sums stay in memory.
template <Format kFormat, int kRows>
  requires(is_integer(kFormat))
RELIGHT_INLINE void multiply_columns(const PanelTask& task, const InputBlock<kFormat>* inputs,
                                     int column, Prefetcher& prefetcher, PanelSums* sums) {
  using Math = Arithmetic<kFormat>;
  using Sums = Tile<kFormat, kRows>;
  const PanelShape shape = task.shape;
  for (int row = 0; row < kRows; ++row) {
    std::memset(&sums[row][column], 0, Sums::kWidth * sizeof(float));
  }
  const std::byte* next = task.panel;
  const uint16_t* header = nullptr;
  for (int block = 0, left_in_group = 0; block < shape.blocks; ++block) {
    if (left_in_group-- == 0) {
      header = reinterpret_cast<const uint16_t*>(next) + column;
      next += shape.header_bytes;
      left_in_group = shape.blocks_per_group - 1;
      prefetcher.advance<kCacheLine>();
    }
    Sums tile;
    multiply_block(tile, next + column * lane_bytes(kFormat), inputs, prefetcher);

    Vec scales[Sums::kVectors];
    RELIGHT_UNROLL
    for (int i = 0; i < Sums::kVectors; ++i) scales[i] = load_f16(&header[i * kLanes]);
    const auto add = [&](Vec exact, int row, int vector) {
      float* sum = &sums[row][column + vector * kLanes];
      store(sum, fma(exact, scales[vector] * inputs[row].scale, load(sum)));
    };
    if (shape.has_zero_points) {
      tile.for_each([&](Int sum, int row, int vector) {
        const Vec zeros = load_f16(&header[kPanelWidth + vector * kLanes]) - Math::kCodeBias;
        const Vec raw = __builtin_convertvector(Math::total(sum), Vec);
        add(fma(zeros, splat(inputs[row].minus_sum), raw), row, vector);
      });
    } else {
      tile.for_each([&](Int sum, int row, int vector) {
        add(__builtin_convertvector(Math::total(sum) + inputs[row].offset, Vec), row, vector);
      });
    }
    next += block_bytes(kFormat);
    inputs += kRows;
  }
}

template <Format kFormat, int kRows>
[[gnu::noinline]] void multiply_tile(const PanelTask& task, const InputBlock<kFormat>* inputs,
                                     Prefetcher& shared_prefetcher, PanelSums* sums) {
  Prefetcher prefetcher = shared_prefetcher;
#pragma GCC unroll 1
  for (int column = 0; column < kPanelWidth; column += Tile<kFormat, kRows>::kWidth) {
    multiply_columns<kFormat, kRows>(task, inputs, column, prefetcher, sums);
  }
  shared_prefetcher = prefetcher;
}

// The normal distribution function, by formula 26.2.17 of Abramowitz and Stegun: within 1e-7.
RELIGHT_INLINE Vec normal_cdf(Vec x) {
  const Vec t = 1 / fma(abs(x), splat(0.2316419F), splat(1));
  Vec series = splat(1.330274429F);
  series = fma(series, t, splat(-1.821255978F));
  series = fma(series, t, splat(1.781477937F));
  series = fma(series, t, splat(-0.356563782F));
  series = fma(series, t, splat(0.319381530F));
  const Vec tail = series * t * 0.39894228F * exp2(x * x * (-kLog2E / 2));
  return x < 0 ? tail : 1 - tail;
}

RELIGHT_INLINE Vec activate(Vec x, Activation activation) {
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kSilu:
      return times_sigmoid(x, x);
    case Activation::kGelu:
      return x * normal_cdf(x);
    case Activation::kGeluTanh:
      return times_sigmoid(x, x * fma(x * x, splat(0.0713548163F), splat(1.5957691216F)));
  }
  return x;
}

void write_outputs(const PanelTask& shared_task, const PanelSums* sums, int64_t first_row,
                   int rows) {
  const PanelTask task = shared_task;  // Which the stores below cannot then be thought to change.
  for (int column = 0; column < task.outputs; column += kLanes) {
    const int count = task.outputs - column;
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      const auto output = [&](int lane, int64_t addend_column) {
        Vec value = load(&sums[row - first_row][lane]);
        if (task.scales != nullptr) value *= load(task.scales + lane);
        if (task.bias != nullptr) value += load(task.bias + lane);
        if (task.addend != nullptr) {
          value += load_first(task.addend + row * task.addend_stride + addend_column, count);
        }
        return value;
      };
      Vec value = activate(output(column, column), task.activation);
      if (task.gated) value *= output(kPanelWidth / 2 + column, task.up_offset + column);
      store_first(task.out + row * task.out_stride + column, value, count);
    }
  }
}

// A single pass over a panel fetches just ahead of itself. Several share out the next panel, so
// that memory is busy for as long as the arithmetic is.
Prefetcher plan_prefetch(const PanelTask& task) {
  constexpr size_t kStreamDistance = 2048;
  const size_t tiles = task.end_tile - task.first_tile;
  if (tiles == 1 && tile_vectors(task.tiles.size(task.first_tile)) * kLanes == kPanelWidth) {
    return {task.panel + kStreamDistance, kCacheLine};
  }
  return {task.panel + task.shape.bytes, (kCacheLine + tiles - 1) / tiles};
}

template <Format kFormat>
void multiply(const PanelTask& task) {
  Prefetcher prefetcher = plan_prefetch(task);
  int64_t first_row = task.tiles.start(task.first_tile);
  for (int tile = task.first_tile; tile < task.end_tile; ++tile) {
    const auto rows = static_cast<int>(task.tiles.start(tile + 1) - first_row);
    const auto* inputs =
        reinterpret_cast<const InputBlock<kFormat>*>(task.inputs) + first_row * task.shape.blocks;
    alignas(kCacheLine) PanelSums sums[tile_rows(kFormat)];
    with_rows<tile_rows(kFormat)>(
        rows, [&](auto count) { multiply_tile<kFormat, count()>(task, inputs, prefetcher, sums); });
    write_outputs(task, sums, first_row, rows);
    first_row += rows;
  }
}

template <Format kFormat>
int64_t exercise(int64_t rounds) {
  using Math = Arithmetic<kFormat>;
  using Sums = Tile<kFormat, 6>;
  Sums tile;
  typename Math::Operand operand{};
  for (int64_t round = 0; round < rounds; ++round) {
    tile.for_each([&](auto& sum, int, int) {
      keep_in_register(operand);
      sum = Math::multiply_add(operand, operand, sum);
      keep_in_register(sum);
    });
  }
  return rounds * 6 * Sums::kWidth * 2 * lane_depth(kFormat) / Math::kParts;
}

template <Format kFormat>
constexpr MatmulKernels kKernels = {.tile_rows = tile_rows(kFormat),
                                    .input_block_bytes = sizeof(InputBlock<kFormat>),
                                    .pack_row = pack_row<kFormat>,
                                    .multiply = multiply<kFormat>,
                                    .exercise = exercise<kFormat>};

}  // namespace

void add_matmul_kernels(Kernels& kernels) {
  kernels.matmul = {kKernels<Format::kF32>, kKernels<Format::kF16>,  kKernels<Format::kBF16>,
                    kKernels<Format::kFp8>, kKernels<Format::kInt8>, kKernels<Format::kInt4>};
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
