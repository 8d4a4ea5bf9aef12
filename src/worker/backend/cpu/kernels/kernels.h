#pragma once

// The inner loops, which are compiled once for each instruction set. None of them knows of threads.

#include <array>
#include <cstddef>
#include <cstdint>

#include "worker/backend/cpu/kernels/attention/encoder.h"
#include "worker/backend/cpu/kernels/layout.h"
#include "worker/backend/cpu/kernels/recurrent/recurrent.h"
#include "worker/backend/operands.h"

namespace relight::backend::cpu {

// Divides `total` things into `parts` runs whose lengths differ by one at most.
struct EvenSplit {
  int64_t total = 0;
  int64_t parts = 0;

  constexpr int64_t start(int64_t part) const { return part * total / parts; }
  constexpr int64_t size(int64_t part) const { return start(part + 1) - start(part); }
};

using PanelSums = float[kPanelWidth];

// Where a task's blocks lie in their panel. One slice leaves its sums unscaled for the next, so
// slicing changes no bit.
struct Slice {
  static constexpr int kBlocksMultiple = 4;  // Of `first_block`.

  int32_t first_block = 0;
  int32_t blocks_after = 0;
  const std::byte* header = nullptr;  // Of a group that an earlier slice began, and
  int32_t left_in_group = 0;          // how many blocks it still has.
  PanelSums* carried = nullptr;       // For each of the task's rows, unless it is the only slice.

  constexpr bool resumes() const { return first_block > 0; }
};

// A panel, or a slice of one, times some tiles of rows:
//   out = activation(sum × scale + bias + addend)
struct PanelTask {
  const std::byte* panel = nullptr;  // Both are of the slice alone.
  PanelShape shape;
  Slice slice;
  const std::byte* next = nullptr;  // The weights that are likely to be read after these.
  const float* scales = nullptr;    // Each is kPanelWidth long, or null.
  const float* bias = nullptr;

  const std::byte* inputs = nullptr;  // Tile after tile, each [blocks][its rows] input blocks.
  EvenSplit tiles;
  int32_t first_tile = 0;
  int32_t end_tile = 0;

  // Both point at row 0 and the panel's first output.
  float* out = nullptr;
  const float* addend = nullptr;
  int64_t out_stride = 0;
  int64_t addend_stride = 0;
  int32_t outputs = 0;  // How many of them exist.

  // The panel's first half is the gates of its second half, whose addends lie `up_offset` further.
  bool gated = false;
  int64_t up_offset = 0;
  Activation activation = Activation::kNone;
};

// Converts a row of whole blocks to kFixed16, in place, and returns its scale.
using ToFixedPoint = float (*)(uint16_t* row, int64_t columns);

inline constexpr int kMostPairedRows = 2;

struct MatmulKernels {
  ToFixedPoint to_fixed_point = nullptr;  // Null unless kFixed16 stands in for this format.
  int32_t tile_rows = 0;                  // At most.
  int32_t input_block_bytes = 0;
  bool takes_slices = true;
  // Converts one row to input blocks, `stride` bytes apart, and pads the last with zeros.
  void (*pack_row)(const float* row, int64_t columns, std::byte* blocks, size_t stride) = nullptr;
  void (*multiply)(const PanelTask& task) = nullptr;
  // Unless null, it is faster for two panels of one matrix, with up to kMostPairedRows in all.
  void (*multiply_pair)(const PanelTask (&tasks)[2]) = nullptr;
  // Runs the multiply-add alone, from registers, and returns how many operations that was.
  int64_t (*exercise)(int64_t rounds) = nullptr;
};

// What a query has gathered from some keys: a padded value of weighted sums, then these.
struct PartialTotals {
  float max_score;  // In powers of two.
  float weight;     // 0 if it saw no key.
};
constexpr int partial_floats(int padded_size) { return padded_size + 16; }

struct KeyRange {
  int32_t begin = 0;
  int32_t end = 0;
};

struct HeadShape {
  int32_t heads = 0;
  int32_t size = 0;
  int32_t padded_size = 0;
  // Unless 0, pages have no values: the first so many numbers of each key serve. Also padded.
  int32_t latent_size = 0;

  constexpr int32_t value_size() const { return latent_size != 0 ? latent_size : padded_size; }
  constexpr size_t scales_offset(Format format) const {
    return key_bytes(format, padded_size) * (latent_size != 0 ? 1 : 2);
  }
  constexpr size_t page_bytes(Format format) const {
    return scales_offset(format) + (format == Format::kFixed16 ? sizeof(PageScales) : 0);
  }
};

// Packed queries are [padded size / kBlockDepth][queries] blocks of this size.
inline constexpr size_t kQueryBlockBytes = kBlockDepth * sizeof(float);

// What attention needs for each query of a task, while it works on a tile.
inline constexpr int kScoreFloats = kKeyTile + 16;

// All must be readable, but only the visible slots need to have been written.
using TilePages = std::array<const std::byte*, kKeyTile / kPageSlots>;

// Some queries of one KV head against one tile of its keys.
struct KeyTileTask {
  const std::byte* queries = nullptr;
  size_t query_stride = 0;            // From one of a query's blocks to the next.
  const KeyRange* visible = nullptr;  // Within the tile. Neither end falls from query to query.
  int32_t count = 0;
  HeadShape shape;
  float softcap = 0;  // score = softcap × tanh(query · key), unless 0.
  TilePages pages;
  TilePages next_pages;  // Those that are likely to be read next, which are fetched meanwhile.
  // Unless null, two heads' worth of floats for each query, which are fetched too.
  const std::array<const float*, 2>* heads_ahead = nullptr;
  float* partials = nullptr;
  float* scores = nullptr;  // Room for kScoreFloats for each query.
};

// One position's keys and values, for all KV heads.
struct KvStore {
  const float* keys = nullptr;
  const float* values = nullptr;
  float key_scale = 1;  // What is stored is value / scale.
  float value_scale = 1;
  std::byte* pages = nullptr;  // One a head, side by side.
  int32_t slot = 0;
};

struct AttentionKernels {
  void (*pack_query)(const float* query, int32_t size, float factor, std::byte* blocks,
                     size_t stride) = nullptr;
  void (*attend)(const KeyTileTask& task) = nullptr;
  void (*merge)(float* totals, const float* partials, int32_t count, int32_t padded_size) = nullptr;
};

struct KvKernels {
  // Returns the slot's checksum, taken before the values reach the cache.
  uint32_t (*store)(const KvStore& store, const HeadShape& shape) = nullptr;
  // What `store` would have returned for what each of the kPageSlots slots now holds.
  void (*checksums)(const std::byte* pages, const HeadShape& shape, uint32_t* out) = nullptr;
};

// A tile of a recurrent state starts on a cache line, and owns the rest of its last.
struct StateKernels {
  // Returns the tile's checksum, taken before the values reach the cache.
  uint32_t (*store)(float* tile, const float* values, int64_t size) = nullptr;
  uint32_t (*checksum)(const float* tile, int64_t size) = nullptr;
};

struct Largest {
  float value = 0;
  bool all_finite = true;
};

struct RowKernels {
  // sum += values × factor
  void (*add_scaled)(float* sum, const float* values, float factor, int64_t size) = nullptr;
  // product ×= factors × scale, and product ×= sigmoid(gates).
  void (*multiply)(float* product, const float* factors, float scale, int64_t size) = nullptr;
  void (*gate)(float* product, const float* gates, int64_t size) = nullptr;
  float (*sum_of_squares)(const float* values, int64_t size) = nullptr;
  // `out` may be `in`.
  void (*normalize)(float* out, const float* in, const Norm& norm, int64_t size) = nullptr;
  void (*rotate)(float* head, const float* cosines_then_sines, const Rope& rope) = nullptr;
  // out = softcap(values × scale), where a cap of 0 is none. `out` may be `values`.
  void (*scale_and_cap)(float* out, const float* values, float scale, float cap,
                        int64_t size) = nullptr;
  Largest (*largest)(const float* values, int64_t size) = nullptr;
  // out = exp((values - shift) × factor). Returns their sum.
  float (*exponentials)(float* out, const float* values, float shift, float factor,
                        int64_t size) = nullptr;
  // Of the values that are at least `least`: their sum; the first one's index, or `size`; and a
  // copy of them all, which returns how many there are.
  float (*sum_at_least)(const float* values, float least, int64_t size) = nullptr;
  int64_t (*find_at_least)(const float* values, float least, int64_t size) = nullptr;
  int64_t (*copy_at_least)(float* out, const float* values, float least, int64_t size) = nullptr;
  // Reads whole cache lines as fast as it can, and returns something that depends on them.
  int32_t (*read_memory)(const std::byte* bytes, size_t size) = nullptr;
};

// The arrays are indexed by Format, and are empty for one that this instruction set does not use.
struct Kernels {
  std::array<MatmulKernels, kFormats> matmul;
  std::array<AttentionKernels, kKvFormats> attention;
  std::array<KvKernels, kKvFormats> kv;
  EncoderKernels encoder;
  StateKernels states;
  RecurrentKernels recurrent;
  RowKernels rows;
};

// The format in which weights of the `stored` one are kept and multiplied.
inline Format weight_format(const Kernels& kernels, Format stored) {
  const bool is_replaced = kernels.matmul[static_cast<int>(stored)].to_fixed_point != nullptr;
  return is_replaced ? Format::kFixed16 : stored;
}

// The same for keys and values.
inline Format kv_format(const Kernels& kernels, Format wanted) {
  return kernels.kv[static_cast<int>(wanted)].store == nullptr ? Format::kFixed16 : wanted;
}

}  // namespace relight::backend::cpu
