#pragma once

// Takes the place of FlashInfer's two headers of inline PTX, so that its attention kernel runs here
// from its real source too. The names are FlashInfer's.
// NOLINTBEGIN

#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#if CUDA_VERSION >= 12080
#include <cuda_fp4.h>
#endif

#include <cuda/cmath>

#include "tests/worker/backend/gpu/cuda/stand_in/builtins.h"

#define FLASHINFER_MATH_CUH_
#define FLASHINFER_MMA_CUH_
#define FLASHINFER_RUNTIME_ASSERT(message) std::abort()
#define FLASHINFER_STMATRIX_M8N8X4_ENABLED
#undef __grid_constant__
#define __grid_constant__
#define __ldca __ldg
#define __CUDA_ARCH__ 800

namespace cooperative_groups {
struct thread_block {
  void sync() const { __syncthreads(); }
};
inline thread_block this_thread_block() { return {}; }
}  // namespace cooperative_groups

namespace flashinfer::math {

constexpr float log2e = 1.44269504F;
constexpr float inf = 5e4;

inline float ptx_exp2(float x) { return std::exp2(x); }
inline float ptx_log2(float x) { return std::log2(x); }
inline float ptx_rcp(float x) { return 1 / x; }
inline float tanh(float x) { return std::tanh(x); }
inline float shfl_xor_sync(float x, int distance) { return __shfl_xor_sync(~0U, x, distance); }

// Named only by paths that Relight does not take.
half2 ptx_exp2(half2);
half2 shfl_xor_sync(half2, int);

}  // namespace flashinfer::math

namespace flashinfer::mma {

enum class MMAMode { kInit, kInplaceUpdate };

// PTX's ldmatrix: lanes 8m to 8m + 7 give the rows of the m-th matrix of 8 by 8 values.
inline void load_matrices(uint32_t* out, const void* row, bool transposed,
                          std::initializer_list<int> wanted) {
  const relight::stand_in::Offers<uint4> rows(*static_cast<const uint4*>(row));
  const int group = relight::stand_in::lane() / 4;
  const int pair = relight::stand_in::lane() % 4 * 2;
  for (const int matrix : wanted) {
    const auto at = [&](int i) -> uint32_t {
      return reinterpret_cast<const uint16_t*>(
          &rows[matrix * 8 + (transposed ? i : group)])[transposed ? group : i];
    };
    *out++ = at(pair) | at(pair + 1) << 16;
  }
}

inline void ldmatrix_m8n8x4(uint32_t* out, void* row) {
  load_matrices(out, row, false, {0, 1, 2, 3});
}
inline void ldmatrix_m8n8x4_left_half(uint32_t* out, void* row) {
  load_matrices(out, row, false, {0, 2});
}
inline void ldmatrix_m8n8x4_right_half(uint32_t* out, void* row) {
  load_matrices(out, row, false, {1, 3});
}
inline void ldmatrix_m8n8x4_trans(uint32_t* out, void* row) {
  load_matrices(out, row, true, {0, 1, 2, 3});
}
inline void ldmatrix_m8n8x4_trans_left_half(uint32_t* out, void* row) {
  load_matrices(out, row, true, {0, 1});
}
inline void ldmatrix_m8n8x4_trans_right_half(uint32_t* out, void* row) {
  load_matrices(out, row, true, {2, 3});
}

template <typename T, MMAMode kMode = MMAMode::kInplaceUpdate>
void mma_sync_m16n16k16_row_col_f16f16f32(float* c, uint32_t* a, uint32_t* b) {
  if (kMode == MMAMode::kInit) std::fill_n(c, 8, 0.0F);
  relight::stand_in::multiply_tiles(std::is_same_v<T, nv_bfloat16>, c, a, b[0], b[1]);
  relight::stand_in::multiply_tiles(std::is_same_v<T, nv_bfloat16>, c + 4, a, b[2], b[3]);
}

template <typename T>
void m16k16_rowsum_f16f16f32(float* sums, T* a) {
  constexpr bool kIsBf16 = std::is_same_v<T, nv_bfloat16>;
  constexpr uint32_t kOnes = kIsBf16 ? 0x3f803f80 : 0x3c003c00;
  float c[4] = {sums[0], 0, sums[1], 0};
  relight::stand_in::multiply_tiles(kIsBf16, c, reinterpret_cast<uint32_t*>(a), kOnes, kOnes);
  sums[0] = c[0];
  sums[1] = c[2];
}

inline void stmatrix_m8n8x4(uint32_t* in, void* row) {
  const relight::stand_in::Offers<uint32_t*> rows(static_cast<uint32_t*>(row));
  const int lane = relight::stand_in::lane();
  for (int matrix = 0; matrix < 4; ++matrix) rows[matrix * 8 + lane / 4][lane % 4] = in[matrix];
  __syncwarp();
}

// Named only by paths that Relight does not take.
template <MMAMode = MMAMode::kInplaceUpdate>
void mma_sync_m16n16k16_row_col_f16f16f16(uint32_t*, uint32_t*, uint32_t*);

}  // namespace flashinfer::mma

// NOLINTEND
