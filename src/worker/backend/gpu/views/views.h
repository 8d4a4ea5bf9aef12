#pragma once

// Device memory as kernels see it. Everything here is passed by value and owns nothing.

#include <cstddef>
#include <cstdint>

#include "common/base/tensors/matrix_source.h"
#include "common/base/tensors/stored_tensor.h"

namespace relight::backend::gpu {

// Kernels move values in runs of this many, and rows are padded to whole runs.
inline constexpr int32_t kRun = 8;

struct Rows {
  void* data = nullptr;
  DType type = DType::kBF16;  // kBF16, kF16, kF32 or kFp8.
  int32_t width = 0;
  int64_t stride = 0;  // In values.
};

// 4-bit codes are packed in steps of this many columns: see plan/packing.h.
inline constexpr int32_t kStepColumns = 128;

// The rows of a panel, where a matrix is packed in those.
inline constexpr int32_t kPanelRows = 32;

// A packed weight matrix.
struct Matrix {
  const std::byte* values = nullptr;
  const float* scales = nullptr;          // [groups, rows]
  const uint8_t* zeros = nullptr;         // [groups, rows], or null for the encoding's own zero.
  const uint8_t* block_scales = nullptr;  // [blocks, rows], for FP4.
  const float* bias = nullptr;
  const int32_t* input_order = nullptr;
  // For an adapter's replacement: the rows of the weight that these stand in for, ascending.
  const int32_t* output_order = nullptr;
  int64_t row_bytes = 0;
  int32_t rows = 0;
  int32_t columns = 0;
  int32_t group_size = 0;
  float gain = 1;  // Multiplies the product.
  Encoding encoding = Encoding::kFloat;
  DType type = DType::kBF16;  // The model's, which kFloat values have.
};

// Some of a grouped product's members, which all use one matrix.
struct Tile {
  int32_t matrix = 0;
  int32_t first = 0;
  int32_t count = 0;

  bool operator==(const Tile&) const = default;
};

inline constexpr int32_t kNarrowTile = 16;
inline constexpr int32_t kWideTile = 64;

// Which matrix each row of a product's output uses: its expert's, or its adapter's.
struct Grouping {
  const Matrix* matrices = nullptr;
  const Tile* tiles = nullptr;
  const int32_t* members = nullptr;  // Rows of the output.
  int32_t tile_count = 0;            // Some may be empty.
  int32_t tile_size = kNarrowTile;
  int32_t members_per_input = 1;  // Output row m reads input row m / members_per_input.
};

// The rows of a step, one entry each. plan/step_plan.h says what they hold.
struct StepRows {
  const int32_t* tokens = nullptr;
  const int32_t* adapters = nullptr;
  const int32_t* positions = nullptr;
  const int32_t* remaining = nullptr;
  const int32_t* page_starts = nullptr;
  const int32_t* pages = nullptr;
  const int32_t* live_count = nullptr;  // The rows past this many only pad a graph's shape.
  int32_t count = 0;
  const int32_t* coordinates = nullptr;  // Three a row.
  const int32_t* view_ends = nullptr;
};

struct PooledSpan {
  int32_t first_row = 0;
  int32_t count = 0;
};

inline constexpr int32_t kMaxHeadSize = 576;

// Where a device has no one range of addresses for the whole cache, its blocks lie in pieces that
// are laid out alike. A view gives the addresses in the first.
struct PoolPieces {
  const int64_t* shifts = nullptr;  // From the first piece to each, in bytes.
  int32_t blocks = 0;               // In each.
};

// One layer of the KV cache. In each block it has [keys or values, heads, slots] vectors of
// `head_size`, and a checksum for each vector.
struct KvLayer {
  void* values = nullptr;
  uint32_t* checksums = nullptr;
  int64_t block_values = 0;  // These two are from one block to the next.
  int64_t block_checksums = 0;
  int32_t column = 0;  // Of the block tables.
  DType type = DType::kBF16;
  int32_t heads = 0;
  int32_t head_size = 0;
  int32_t block_size = 0;
  bool latent = false;  // It has keys alone.
  PoolPieces pieces;

  constexpr int32_t vectors_per_slot() const { return latent ? heads : 2 * heads; }
};

}  // namespace relight::backend::gpu
