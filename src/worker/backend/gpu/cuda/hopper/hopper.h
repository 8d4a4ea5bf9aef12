#pragma once

// FlashInfer's and CUTLASS's kernels for compute capability 9.0, and for no other. They are built
// on instructions that the tests' stand-in cannot run, so each has a trial at start-up. They return
// what kept them from being launched, if anything did.
//
// This folder is C++17 and sees none of the seam's types, because it is slow to compile.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "worker/backend/gpu/cuda/flashinfer/paged_layer.h"

namespace relight::backend::cuda::hopper {

// Both have the driver load their kernels, which it would otherwise do in a step.
cudaError_t load_attention();
cudaError_t load_products();

// The rows of one head that a block takes.
constexpr int32_t query_tile(int32_t head_size) { return head_size == 64 ? 192 : 128; }

struct QueryTile {
  int32_t request = 0;
  int32_t index = 0;
};

// The kernel can have heads of 64 and 256 too, but each size and type takes 45 s to compile.
constexpr bool attends(int32_t head_size) { return head_size == 128; }

// For a layer without an FP8 cache or a cap on its scores.
cudaError_t attend(const PagedLayer& layer, const QueryTile* tiles, int32_t tile_count,
                   cudaStream_t stream);

// Rows of 16-bit values, each of which starts on a multiple of 16 bytes.
struct Strided {
  void* data = nullptr;
  int64_t stride = 0;
};

// What either product needs.
inline constexpr size_t kWorkspaceBytes = size_t{48} << 20;

// out[r, c] = in[r] · weights[c], with both widths multiples of 8.
struct ProductCall {
  bool is_bf16 = true;
  Strided out;
  Strided in;
  int32_t outputs = 0;
  int32_t inputs = 0;
  std::byte* workspace = nullptr;
  int32_t multiprocessors = 0;
};

// The rows from `first` up to `end` share their weights.
struct RowGroup {
  int32_t first = 0;
  int32_t end = 0;
  Strided weights;
};

inline constexpr int32_t kMostGroups = 1024;

cudaError_t multiply_groups(const ProductCall& call, const RowGroup* groups, int32_t group_count,
                            cudaStream_t stream);

// A weight is code × scale + offset. Rows are dense, with the first of two codes in a byte's low
// half. They and their groups are multiples of 64 long.
struct FourBitMatrix {
  const std::byte* codes = nullptr;
  const float* scales = nullptr;  // Both are [groups, outputs].
  const float* offsets = nullptr;
  int32_t group_size = 0;
};

cudaError_t multiply_mixed(const ProductCall& call, const FourBitMatrix& matrix, int32_t count,
                           cudaStream_t stream);

}  // namespace relight::backend::cuda::hopper
