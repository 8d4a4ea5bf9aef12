#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>

#include "common/base/numeric.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/gpu/cuda/runtime/libraries.h"

namespace relight::backend::cuda {

// Matrix products by cuBLASLt, with sums in float32.
class Blas {
 public:
  static constexpr size_t kWorkspaceBytes = 32 * kMiB;  // As NVIDIA advises for Hopper.

  static Result<Blas> create();

  // out[r, c] = in[r] · weights[c], for `count` rows r and all of out's columns c. Every row starts
  // on a multiple of 16 bytes. In FP8 both widths are multiples of 16, and `out` is not F16, which
  // unscaled sums would overflow.
  Result<void> multiply(Rows out, Rows in, Rows weights, int32_t count,
                        std::span<std::byte> workspace, cudaStream_t stream);

 private:
  template <typename Handle>
  using Held = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

  struct Plan {
    Held<cublasLtMatmulDesc_t> operation;
    Held<cublasLtMatrixLayout_t> weights;
    Held<cublasLtMatrixLayout_t> in;
    Held<cublasLtMatrixLayout_t> out;
    cublasLtMatmulAlgo_t algorithm;
  };

  explicit Blas(const CublasLibrary& library)
      : library_(library), handle_(nullptr, library.cublasLtDestroy) {}

  Result<void> check(cublasStatus_t status, std::string_view action) const;
  Result<Held<cublasLtMatrixLayout_t>> describe(Rows rows, int32_t count) const;
  Result<Held<cublasLtMatmulPreference_t>> preferences(size_t workspace_bytes) const;
  Result<Plan> make_plan(Rows out, Rows in, Rows weights, int32_t count,
                         size_t workspace_bytes) const;

  CublasLibrary library_;
  Held<cublasLtHandle_t> handle_;
  // At most one for each of a model's shapes and each count of rows.
  std::map<std::array<int64_t, 9>, Plan> plans_;
};

}  // namespace relight::backend::cuda
