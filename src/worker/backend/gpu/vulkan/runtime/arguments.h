#pragma once

// The shaders' arguments, and how the views of the shared host code become them.

#include <bit>
#include <cstddef>
#include <cstdint>

#include "common/base/cache_shape.h"
#include "worker/backend/gpu/views/arguments.h"
#include "worker/backend/gpu/views/states.h"

namespace relight::backend::vulkan {

using namespace gpu;

using Address = const void*;
#include "worker/backend/gpu/vulkan/shaders/include/arguments.h"

// Shaders read and write arrays of these, whose layouts they repeat.
static_assert(sizeof(Address) == 8 && sizeof(Tile) == 12 && sizeof(PooledSpan) == 8);
static_assert(sizeof(BlockCheck) == 12 && sizeof(StateSpan) == 20);
static_assert(sizeof(TilePlace) == 16 && offsetof(TilePlace, offset) == 8);
static_assert(sizeof(TileExtent) == 16 && offsetof(TileExtent, floats) == 8);
static_assert(sizeof(DrawTask) == 72 && offsetof(DrawTask, grammar_mask) == 48);
static_assert(sizeof(LogitEdit) == 16 && sizeof(DrawResult) == 16 && sizeof(TokenLogprob) == 8);
static_assert(offsetof(Matrix, rows) == offsetof(MatrixView, rows) &&
              offsetof(Matrix, encoding) == offsetof(MatrixView, encoding_and_type));
static_assert(static_cast<int>(DType::kF32) == kFloat32Format &&
              static_cast<int>(DType::kFp8) == kFp8Format &&
              static_cast<int>(DType::kBF16) == kBfloat16Format);
static_assert(static_cast<int>(Encoding::kNvfp4) == kNvfp4Format - kFp8Format + 1);
static_assert(Activation::kClampedSwiglu == 6 && kPanelRows == 32);

constexpr int32_t format_of(DType type) { return static_cast<int32_t>(type); }

constexpr int32_t format_of(const Matrix& matrix) {
  return matrix.encoding == Encoding::kFloat
             ? format_of(matrix.type)
             : kFp8Format - 1 + static_cast<int32_t>(matrix.encoding);
}

inline RowsView view(Rows rows) {
  return {rows.data, rows.width, static_cast<int32_t>(rows.stride)};
}

inline MatrixView view(const Matrix& matrix) { return std::bit_cast<MatrixView>(matrix); }

inline ActivationView view(Activation activation, bool gated) {
  return {activation.kind, activation.slope, activation.limit, gated};
}

inline NormView view(const Norm& norm, int64_t size) {
  return {norm.scale.data, norm.bias.data, norm.epsilon,
          static_cast<int32_t>(norm.subtract_mean ? -size : size)};
}

inline NormView view(const Norm& norm) { return view(norm, norm.scale.size); }

inline PoolView view(const KvLayer& kv) {
  return {.values = kv.values,
          .checksums = kv.checksums,
          .shifts = kv.pieces.shifts,
          .piece_blocks = kv.pieces.blocks,
          .block_bytes = static_cast<int32_t>(kv.block_values * size_of(kv.type)),
          .block_checksums = static_cast<int32_t>(kv.block_checksums),
          .block_size = kv.block_size};
}

inline PoolView view(const StateMemory& memory) {
  return {.values = memory.values,
          .checksums = memory.checksums,
          .shifts = memory.pieces.shifts,
          .piece_blocks = memory.pieces.blocks,
          .block_bytes = static_cast<int32_t>(memory.block_floats * sizeof(float)),
          .block_checksums = static_cast<int32_t>(memory.block_checksums)};
}

inline StatesView view(const StateLayer& layer, const StepStates& step) {
  return {view(layer.memory), layer.places, step.spans, step.lists, step.state_blocks};
}

}  // namespace relight::backend::vulkan
