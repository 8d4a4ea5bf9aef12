// cuBLASLt is column-major, so our rows are its columns, and it computes outᵀ = weights × inᵀ with
// the first operand transposed. That "TN" form is the only one it offers in FP8.

#include "worker/backend/gpu/cuda/runtime/blas.h"

namespace relight::backend::cuda {
namespace {

cudaDataType data_type(DType type) {
  switch (type) {
    case DType::kBF16:
      return CUDA_R_16BF;
    case DType::kF16:
      return CUDA_R_16F;
    case DType::kFp8:
      return CUDA_R_8F_E4M3;
    default:
      return CUDA_R_32F;
  }
}

}  // namespace

Result<Blas> Blas::create() {
  Blas blas(TRY(open_cublas()));
  cublasLtHandle_t handle = nullptr;
  TRY(blas.check(blas.library_.cublasLtCreate(&handle), "start"));
  blas.handle_.reset(handle);
  return blas;
}

Result<void> Blas::multiply(Rows out, Rows in, Rows weights, int32_t count,
                            std::span<std::byte> workspace, cudaStream_t stream) {
  if (count == 0 || out.width == 0) return {};
  in.width = weights.width;
  const std::array<int64_t, 9> shape = {
      count,          out.width,           weights.width,      out.stride,           in.stride,
      weights.stride, data_type(out.type), data_type(in.type), std::ssize(workspace)};
  auto found = plans_.find(shape);
  if (found == plans_.end()) {
    Plan plan = TRY(make_plan(out, in, weights, count, workspace.size()));
    found = plans_.emplace(shape, std::move(plan)).first;
  }
  const Plan& plan = found->second;
  const float one = 1;
  const float zero = 0;
  return check(library_.cublasLtMatmul(handle_.get(), plan.operation.get(), &one, weights.data,
                                       plan.weights.get(), in.data, plan.in.get(), &zero, out.data,
                                       plan.out.get(), out.data, plan.out.get(), &plan.algorithm,
                                       workspace.data(), workspace.size(), stream),
               "multiply");
}

Result<void> Blas::check(cublasStatus_t status, std::string_view action) const {
  if (status == CUBLAS_STATUS_SUCCESS) return {};
  return make_error(
      status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::kOutOfMemory : ErrorKind::kDevice,
      "cuBLASLt cannot {}: {}.", action, library_.cublasLtGetStatusString(status));
}

Result<Blas::Held<cublasLtMatrixLayout_t>> Blas::describe(Rows rows, int32_t count) const {
  cublasLtMatrixLayout_t layout = nullptr;
  TRY(check(library_.cublasLtMatrixLayoutCreate(&layout, data_type(rows.type), rows.width, count,
                                                rows.stride),
            "describe a matrix"));
  return Held<cublasLtMatrixLayout_t>(layout, library_.cublasLtMatrixLayoutDestroy);
}

Result<Blas::Held<cublasLtMatmulPreference_t>> Blas::preferences(size_t workspace_bytes) const {
  cublasLtMatmulPreference_t created = nullptr;
  TRY(check(library_.cublasLtMatmulPreferenceCreate(&created), "take a preference"));
  Held<cublasLtMatmulPreference_t> held(created, library_.cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return check(
        library_.cublasLtMatmulPreferenceSetAttribute(created, attribute, &value, sizeof(value)),
        "take a preference");
  };
  TRY(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_bytes}));
  // The other schemes round the parts of a split sum to 16 bits.
  TRY(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  for (const auto alignment :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    TRY(prefer(alignment, uint32_t{16}));
  }
  return held;
}

Result<Blas::Plan> Blas::make_plan(Rows out, Rows in, Rows weights, int32_t count,
                                   size_t workspace_bytes) const {
  cublasLtMatmulDesc_t created = nullptr;
  TRY(check(library_.cublasLtMatmulDescCreate(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F),
            "describe a product"));
  Held<cublasLtMatmulDesc_t> operation(created, library_.cublasLtMatmulDescDestroy);
  const int32_t transposed = CUBLAS_OP_T;
  TRY(check(library_.cublasLtMatmulDescSetAttribute(created, CUBLASLT_MATMUL_DESC_TRANSA,
                                                    &transposed, sizeof(transposed)),
            "describe a product"));
  auto a = TRY(describe(weights, out.width));
  auto b = TRY(describe(in, count));
  auto d = TRY(describe(out, count));

  const auto wishes = TRY(preferences(workspace_bytes));
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  cublasStatus_t status = library_.cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), created, a.get(), b.get(), d.get(), d.get(), wishes.get(), 1, &best, &found);
  if (status == CUBLAS_STATUS_SUCCESS && found == 0) status = CUBLAS_STATUS_NOT_SUPPORTED;
  TRY(check(status, fmt::format("multiply {} rows by a {} matrix of {} by {}", count,
                                name_of(weights.type), out.width, weights.width)));
  return Plan{std::move(operation), std::move(a), std::move(b), std::move(d), best.algo};
}

}  // namespace relight::backend::cuda
