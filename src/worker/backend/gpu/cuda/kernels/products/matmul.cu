// Weights go straight from memory into registers, where their codes become exact 16-bit floats: the
// tensor cores' left operand. Scales are applied to the float sums, once a chunk of 32 columns.
// NVFP4 has two in a chunk, and they go into the weights, which stay exact.
//
// A dot product does not care which column sits where in a tile, if both operands agree. So a lane
// takes eight consecutive columns of a chunk from both, and neither passes through shared memory.

#include "worker/backend/gpu/cuda/kernels/products/matmul.h"
#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {
namespace {

constexpr int kChunkColumns = 32;
constexpr int kChunks = kStepColumns / kChunkColumns;
// A row's steps are dealt out to this many splits, whose sums are added in order. A block has as
// many warps. Each takes one split of the same weight rows, or, if the block is "tall", every split
// of its own rows. Tall blocks fetch their inputs a quarter as often, and give the same bits.
constexpr int kSplits = 4;
// Blocks run in bands of this many tiles, whose inputs stay in L2 while the weights stream past.
constexpr int kBand = 8;

// One block's share of the output's rows.
struct Work {
  Matrix matrix;
  Tile tile;
};

__device__ __forceinline__ Work find_work(const Product& product, int index, int tile_size) {
  const Grouping& grouping = product.grouping;
  if (grouping.tiles == nullptr) {
    const int first = index * tile_size;
    return {product.matrix, {0, first, min(tile_size, product.count - first)}};
  }
  if (index >= grouping.tile_count) return {};
  const Tile tile = grouping.tiles[index];
  return {grouping.matrices[tile.matrix], tile};
}

__device__ __forceinline__ int output_row(const Grouping& grouping, const Tile& tile, int member) {
  return grouping.tiles == nullptr ? tile.first + member : grouping.members[tile.first + member];
}

// A run of which only the first `left` values exist. What lies after them may be a NaN.
__device__ __forceinline__ uint4 load_input(const uint4* run, int left) {
  if (left >= kRun) return __ldg(run);
  if (left <= 0) return {};
  const auto mask = [&](int first) { return left > first + 1 ? ~0U : left > first ? 0xffffU : 0; };
  const uint4 words = __ldg(run);
  return {words.x & mask(0), words.y & mask(2), words.z & mask(4), words.w & mask(6)};
}

// A lane's part of one step of one weight row: a run from each chunk.
template <DType kType, Encoding kEncoding>
struct RowStep {
  static constexpr bool kIsFp4 = is_fp4(kEncoding);
  static constexpr int kRunWords = kEncoding == Encoding::kFloat            ? 4
                                   : kEncoding == Encoding::kInt4 || kIsFp4 ? 1
                                                                            : 2;

  uint32_t words[kChunks * kRunWords];
  float scales[kChunks];
  uint32_t zeros[kChunks];

  __device__ __forceinline__ void load(const Matrix& matrix, int row, int first_column) {
    const std::byte* values = matrix.values + row * matrix.row_bytes;
    const int part = lane_index() % 4;
    if constexpr (kRunWords == 1) {
      unpack(0, __ldg(reinterpret_cast<const uint4*>(values + first_column / 2) + part));
    }
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int chunk_column = first_column + chunk * kChunkColumns;
      const int run = chunk_column / kRun + part;
      const bool inside = run * kRun < matrix.columns;
      if constexpr (kRunWords == 4) {
        unpack(chunk * 4, inside ? __ldg(reinterpret_cast<const uint4*>(values) + run) : uint4{});
      } else if constexpr (kRunWords == 2) {
        const uint2 pair = inside ? __ldg(reinterpret_cast<const uint2*>(values) + run) : uint2{};
        words[chunk * 2] = pair.x;
        words[chunk * 2 + 1] = pair.y;
      }
      if constexpr (kEncoding == Encoding::kMxfp4) {
        const int64_t block = min(chunk_column, matrix.columns - 1) / 32;
        scales[chunk] = e8m0_value(__ldg(matrix.block_scales + block * matrix.rows + row));
      } else if constexpr (kEncoding == Encoding::kNvfp4) {
        const int64_t block = min(run * kRun, matrix.columns - 1) / 16;
        scales[chunk] = fp8_value(__ldg(matrix.block_scales + block * matrix.rows + row));
      } else if constexpr (kEncoding != Encoding::kFloat) {
        const int group = min(chunk_column, matrix.columns - 1) / matrix.group_size;
        const int64_t index = int64_t{group} * matrix.rows + row;
        scales[chunk] = __ldg(matrix.scales + index);
        zeros[chunk] = kEncoding == Encoding::kInt8 ? 128 : 8;
        if (kEncoding != Encoding::kFp8 && matrix.zeros != nullptr) {
          zeros[chunk] = __ldg(matrix.zeros + index);
        }
      }
    }
  }

  __device__ __forceinline__ void unpack(int first, uint4 four) {
    words[first] = four.x;
    words[first + 1] = four.y;
    words[first + 2] = four.z;
    words[first + 3] = four.w;
  }

  // Values 2i and 2i + 1 of a chunk's run, less their zero. Only NVFP4's are scaled.
  __device__ __forceinline__ uint32_t pair(int chunk, int i) const {
    [[maybe_unused]] constexpr bool kBrain = kType == DType::kBF16;
    [[maybe_unused]] constexpr uint32_t kBoth = 0x00010001;
    const uint32_t word = words[chunk * kRunWords + i * kRunWords / 4];
    if constexpr (kEncoding == Encoding::kFloat) {
      return word;
    } else if constexpr (kEncoding == Encoding::kInt4) {
      // A code in the last bits of the float whose last bit is worth one adds itself to it.
      constexpr uint32_t kBase = (kBrain ? 0x4300 : 0x6400) * kBoth;
      constexpr uint32_t kOne = (kBrain ? 0x3f80 : 0x3c00) * kBoth;
      return fma_pairs<kType>((word >> (4 * i) & 0xf * kBoth) | kBase, kOne,
                              zeros[chunk] * kBoth | kBase | 0x8000 * kBoth);
    } else if constexpr (kIsFp4) {
      // As for FP8 below.
      constexpr uint32_t kRebias = (kBrain ? 0x7e80 : 0x7400) * kBoth;
      const uint32_t codes = word >> (4 * i);
      const uint32_t values = fma_pairs<kType>(
          (codes & 8 * kBoth) << 12 | (codes & 7 * kBoth) << (kBrain ? 6 : 9), kRebias, 0);
      if constexpr (kEncoding == Encoding::kMxfp4) {
        return values;
      } else {
        return fma_pairs<kType>(values, round_to_pair<kType>(scales[chunk], scales[chunk]), 0);
      }
    } else if constexpr (kEncoding == Encoding::kInt8) {
      constexpr uint32_t kBase = 0x4b000000;  // The same, in 32 bits.
      const float zero = __uint_as_float(kBase | zeros[chunk]);
      const uint32_t codes = word >> (i % 2 * 16);
      return round_to_pair<kType>(__uint_as_float(kBase | (codes & 0xff)) - zero,
                                  __uint_as_float(kBase | (codes >> 8 & 0xff)) - zero);
    } else {
      // Exponent and mantissa move into place, and a power of two corrects the exponent's bias.
      constexpr uint32_t kRebias = (kBrain ? 0x7b80 : 0x5c00) * kBoth;
      const uint32_t high = __byte_perm(word, 0, i % 2 == 0 ? 0x1404 : 0x3424);
      const uint32_t moved = (high & 0x8000 * kBoth) | (high & 0x7f00 * kBoth) >> (kBrain ? 4 : 1);
      return fma_pairs<kType>(moved, kRebias, 0);
    }
  }
};

// One warp's sums for kRowTiles × 16 weight rows and kInputTiles × 8 input rows.
template <DType kType, Encoding kEncoding, int kRowTiles, int kInputTiles>
struct WarpProduct {
  static constexpr int kRows = kRowTiles * 16;
  static constexpr int kInputs = kInputTiles * 8;

  using Partials = float[kSplits][kInputs][kRows + 4];  // Padded against bank conflicts.

  struct Step {
    RowStep<kType, kEncoding> rows[kRowTiles * 2];

    // Rows and steps past the end repeat the last, and are never used.
    __device__ __forceinline__ void load(const Matrix& matrix, int first_row, int first_column) {
      const int column = min(first_column, (matrix.columns - 1) / kStepColumns * kStepColumns);
#pragma unroll
      for (int i = 0; i < kRowTiles * 2; ++i) {
        rows[i].load(matrix, min(first_row + i * 8 + lane_index() / 4, matrix.rows - 1), column);
      }
    }
  };

  const uint4* inputs[kInputTiles];
  float sums[kRowTiles][kInputTiles][4];

  __device__ __forceinline__ void run(const Product& product, const Work& work, int first_row,
                                      int split) {
#pragma unroll
    for (int tile = 0; tile < kInputTiles; ++tile) {
      const int member = min(tile * 8 + lane_index() / 4, work.tile.count - 1);
      const int row =
          output_row(product.grouping, work.tile, member) / product.grouping.members_per_input;
      inputs[tile] = reinterpret_cast<const uint4*>(static_cast<uint16_t*>(product.in.data) +
                                                    row * product.in.stride);
    }
    // The next step's loads are in flight while this one is multiplied.
    Step next;
    int column = split * kStepColumns;
    next.load(work.matrix, first_row, column);
    for (; column < work.matrix.columns; column += kSplits * kStepColumns) {
      const Step step = next;
      next.load(work.matrix, first_row, column + kSplits * kStepColumns);
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) add_chunk(step, chunk, column, work);
    }
  }

  __device__ __forceinline__ void add_chunk(const Step& step, int chunk, int column,
                                            const Work& work) {
    const int run = (column + chunk * kChunkColumns) / kRun + lane_index() % 4;
    uint32_t weights[kRowTiles][2][4];
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        weights[r][i / 4][i % 4] = step.rows[r * 2 + i % 2].pair(chunk, i / 2);
    }
#pragma unroll
    for (int tile = 0; tile < kInputTiles; ++tile) {
      if (tile * 8 >= work.tile.count) continue;
      const uint4 in = load_input(inputs[tile] + run, work.matrix.columns - run * kRun);
#pragma unroll
      for (int r = 0; r < kRowTiles; ++r) {
        if constexpr (kEncoding == Encoding::kFloat || kEncoding == Encoding::kNvfp4) {
          mma<kType>(sums[r][tile], weights[r][0], in.x, in.y);
          mma<kType>(sums[r][tile], weights[r][1], in.z, in.w);
        } else {
          float unscaled[4] = {};
          mma<kType>(unscaled, weights[r][0], in.x, in.y);
          mma<kType>(unscaled, weights[r][1], in.z, in.w);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            sums[r][tile][i] =
                fmaf(unscaled[i], step.rows[r * 2 + i / 2].scales[chunk], sums[r][tile][i]);
          }
        }
      }
    }
  }

  __device__ __forceinline__ void share(Partials& partials, bool adds) const {
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) {
#pragma unroll
      for (int i = 0; i < kInputTiles * 4; ++i) {
        const int input = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
        const int row = r * 16 + i % 4 / 2 * 8 + lane_index() / 4;
        float& partial = partials[warp_index()][input][row];
        partial = adds ? partial + sums[r][i / 4][i % 4] : sums[r][i / 4][i % 4];
      }
    }
  }
};

template <typename Warp>
__global__ __launch_bounds__(kSplits* kWarp) void multiply_kernel(Product product, bool tall) {
  const Work work = find_work(product, blockIdx.z * gridDim.x + blockIdx.x, Warp::kInputs);
  const int rows = tall ? kSplits * Warp::kRows : Warp::kRows;
  const int first_row = blockIdx.y * rows;
  if (work.tile.count <= 0 || first_row >= work.matrix.rows) return;

  auto& partials = shared_memory<typename Warp::Partials>();
#pragma unroll 1
  for (int turn = 0; turn < (tall ? kSplits : 1); ++turn) {
    Warp warp = {};
    warp.run(product, work, tall ? first_row + warp_index() * Warp::kRows : first_row,
             tall ? turn : warp_index());
    warp.share(partials, /*adds=*/turn > 0);
  }
  __syncthreads();

  for (int i = thread_index(); i < work.tile.count * rows; i += thread_count()) {
    const int member = i / rows;
    const int column = first_row + i % rows;
    if (column >= work.matrix.rows) continue;
    float sum = partials[i % rows / Warp::kRows][member][i % Warp::kRows];
    for (int split = 1; !tall && split < kSplits; ++split) {
      sum += partials[split][member][i % Warp::kRows];
    }
    if (work.matrix.block_scales != nullptr) sum *= work.matrix.scales[column];
    const int row = output_row(product.grouping, work.tile, member);
    const int32_t* order = work.matrix.output_order;
    const int place = order == nullptr ? column : order[column];
    float rest = product.accumulate ? load(product.out, row, place) : 0;
    if (work.matrix.bias != nullptr) rest += work.matrix.bias[column];
    store(product.out, row, place, fmaf(sum, work.matrix.gain, rest));
  }
}

int tile_count(const Product& product, int tile_size) {
  return product.grouping.tiles != nullptr ? product.grouping.tile_count
                                           : ceil_div(product.count, tile_size);
}

struct Launcher {
  const Product& product;
  int32_t multiprocessors;
  cudaStream_t stream;

  template <typename Warp>
  void with() const {
    const int tiles = tile_count(product, Warp::kInputs);
    const int tall_blocks = ceil_div(product.matrix.rows, kSplits * Warp::kRows);
    const bool tall = Warp::kInputs == kWideTile && tiles * tall_blocks >= 2 * multiprocessors;
    const dim3 blocks(tiles < kBand ? tiles : kBand,
                      tall ? tall_blocks : ceil_div(product.matrix.rows, Warp::kRows),
                      ceil_div(tiles, kBand));
    launch(multiply_kernel<Warp>, {blocks, kSplits * kWarp, sizeof(typename Warp::Partials)},
           stream, product, tall);
  }

  template <DType kType, Encoding kEncoding>
  void as() const {
    const bool wide = product.grouping.tiles != nullptr ? product.grouping.tile_size == kWideTile
                                                        : product.count > 2 * kNarrowTile;
    if (wide) {
      with<WarpProduct<kType, kEncoding, 2, kWideTile / 8>>();
    } else {
      with<WarpProduct<kType, kEncoding, 1, kNarrowTile / 8>>();
    }
  }

  template <DType kType>
  void in() const {
    switch (product.matrix.encoding) {
      case Encoding::kFloat:
        return as<kType, Encoding::kFloat>();
      case Encoding::kFp8:
        return as<kType, Encoding::kFp8>();
      case Encoding::kInt8:
        return as<kType, Encoding::kInt8>();
      case Encoding::kInt4:
        return as<kType, Encoding::kInt4>();
      case Encoding::kMxfp4:
        return as<kType, Encoding::kMxfp4>();
      case Encoding::kNvfp4:
        return as<kType, Encoding::kNvfp4>();
    }
  }
};

__global__ void arrange_kernel(Rows arranged, Product product) {
  const Work work = find_work(product, blockIdx.x, product.grouping.tile_size);
  const int column = blockIdx.y * thread_count() + thread_index();
  if (column >= arranged.width) return;
  int source = column < work.matrix.columns ? column : -1;
  if (source >= 0 && work.matrix.input_order != nullptr) source = work.matrix.input_order[column];
  for (int member = 0; member < work.tile.count; ++member) {
    const int row = output_row(product.grouping, work.tile, member);
    const int input = row / product.grouping.members_per_input;
    store_bits(arranged, row, column, source < 0 ? 0 : load_bits(product.in, input, source));
  }
}

}  // namespace

void multiply(const Product& product, int32_t multiprocessors, cudaStream_t stream) {
  const Launcher launcher{product, multiprocessors, stream};
  if (product.matrix.type == DType::kBF16) {
    launcher.in<DType::kBF16>();
  } else {
    launcher.in<DType::kF16>();
  }
}

Product arrange_inputs(Rows arranged, const Product& product, cudaStream_t stream) {
  const int threads = threads_for(arranged.width, 256);
  const dim3 blocks(tile_count(product, product.grouping.tile_size),
                    ceil_div(arranged.width, threads));
  launch(arrange_kernel, {blocks, threads}, stream, arranged, product);
  Product result = product;
  result.in = arranged;
  result.grouping.members_per_input = 1;
  return result;
}

}  // namespace relight::backend::cuda
