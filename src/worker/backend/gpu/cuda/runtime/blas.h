#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>

#include "common/base/numeric.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/gpu/cuda/runtime/libraries.h"

namespace relight::backend::cuda {

// What multiplies the sums of an FP8 product. Both kinds need cuBLASLt 12.9 and a Hopper card.
enum class Scaling : uint8_t {
  kNone,
  kByRow,    // A scale for each row of either operand.
  kByBlock,  // [blocks of 128 columns, rows] for either operand, whose rows are a multiple of 4.
};

// out[r, c] = in[r] · weights[c], for `count` rows r and all of out's columns c. Every row starts
// on a multiple of 16 bytes. In FP8 both widths are multiples of 16.
struct BlasProduct {
  Rows out;
  Rows in;
  Rows weights;
  int32_t count = 0;
  Scaling scaling = Scaling::kNone;
  const float* input_scales = nullptr;
  const float* weight_scales = nullptr;
  // Unless 0, the algorithm is the one for so many rows, and it may not split a sum.
  int32_t tuned_for = 0;
};

// Matrix products by cuBLASLt, with sums in float32.
class Blas {
 public:
  static constexpr size_t kWorkspaceBytes = 32 * kMiB;  // As NVIDIA advises for Hopper.

  static Result<Blas> create();

  Result<void> multiply(const BlasProduct& product, std::byte* workspace, cudaStream_t stream);

 private:
  template <typename Handle>
  using Held = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;
  using Key = std::array<int64_t, 10>;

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
  template <typename Value>
  Result<void> set(const Plan& plan, int attribute, Value value) const;
  Result<void> point_at_scales(const Plan& plan, const BlasProduct& product) const;
  Result<Held<cublasLtMatrixLayout_t>> describe(Rows rows, int32_t count) const;
  Result<Plan> describe(const BlasProduct& product) const;
  Result<Held<cublasLtMatmulPreference_t>> preferences(bool may_split) const;
  Result<cublasLtMatmulAlgo_t> choose_algorithm(const BlasProduct& product) const;
  Result<Plan> make_plan(const BlasProduct& product) const;

  CublasLibrary library_;
  Held<cublasLtHandle_t> handle_;
  std::map<Key, Plan> plans_;  // About one for each of a model's shapes and each count of rows.
};

}  // namespace relight::backend::cuda
