// cuBLASLt is column-major, so our rows are its columns, and it computes outᵀ = weights × inᵀ with
// the first operand transposed. That "TN" form is the only one it offers in FP8.

#include "worker/backend/gpu/cuda/runtime/blas.h"

namespace relight::backend::cuda {
namespace {

// These are new in 12.9, and a build with older headers may well run beside that.
constexpr int kAScaleMode = 31;
constexpr int kBScaleMode = 32;
constexpr int32_t kOuterVectors = 3;
constexpr int32_t kVectorsOf128 = 4;
#if CUBLAS_VERSION >= 120900
static_assert(kAScaleMode == CUBLASLT_MATMUL_DESC_A_SCALE_MODE &&
              kBScaleMode == CUBLASLT_MATMUL_DESC_B_SCALE_MODE &&
              kOuterVectors == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F &&
              kVectorsOf128 == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
#endif

std::string multiplying(const BlasProduct& product) {
  return fmt::format("multiply {} rows by a {} matrix of {} by {}", product.count,
                     name_of(product.weights.type), product.out.width, product.weights.width);
}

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

Result<void> Blas::multiply(const BlasProduct& product, std::byte* workspace, cudaStream_t stream) {
  const Rows& out = product.out;
  const Rows& in = product.in;
  const Rows& weights = product.weights;
  if (product.count == 0 || out.width == 0) return {};
  const Key key = {product.count,       out.width,          weights.width,
                   out.stride,          in.stride,          weights.stride,
                   data_type(out.type), data_type(in.type), static_cast<int>(product.scaling),
                   product.tuned_for};
  auto found = plans_.find(key);
  if (found == plans_.end()) found = plans_.emplace(key, TRY(make_plan(product))).first;
  const Plan& plan = found->second;
  TRY(point_at_scales(plan, product));
  const float one = 1;
  const float zero = 0;
  return check(library_.cublasLtMatmul(handle_.get(), plan.operation.get(), &one, weights.data,
                                       plan.weights.get(), in.data, plan.in.get(), &zero, out.data,
                                       plan.out.get(), out.data, plan.out.get(), &plan.algorithm,
                                       workspace, kWorkspaceBytes, stream),
               "multiply");
}

Result<void> Blas::check(cublasStatus_t status, std::string_view action) const {
  if (status == CUBLAS_STATUS_SUCCESS) return {};
  return make_error(
      status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::kOutOfMemory : ErrorKind::kDevice,
      "cuBLASLt cannot {}: {}.", action, library_.cublasLtGetStatusString(status));
}

template <typename Value>
Result<void> Blas::set(const Plan& plan, int attribute, Value value) const {
  return check(library_.cublasLtMatmulDescSetAttribute(
                   plan.operation.get(), static_cast<cublasLtMatmulDescAttributes_t>(attribute),
                   static_cast<const void*>(&value), sizeof(Value)),
               "take an attribute of a product");
}

Result<void> Blas::point_at_scales(const Plan& plan, const BlasProduct& product) const {
  if (product.scaling == Scaling::kNone) return {};
  TRY(set(plan, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.weight_scales));
  return set(plan, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.input_scales);
}

Result<Blas::Held<cublasLtMatrixLayout_t>> Blas::describe(Rows rows, int32_t count) const {
  cublasLtMatrixLayout_t layout = nullptr;
  TRY(check(library_.cublasLtMatrixLayoutCreate(&layout, data_type(rows.type), rows.width, count,
                                                rows.stride),
            "describe a matrix"));
  return Held<cublasLtMatrixLayout_t>(layout, library_.cublasLtMatrixLayoutDestroy);
}

Result<Blas::Plan> Blas::describe(const BlasProduct& product) const {
  cublasLtMatmulDesc_t created = nullptr;
  TRY(check(library_.cublasLtMatmulDescCreate(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F),
            "describe a product"));
  Held<cublasLtMatmulDesc_t> operation(created, library_.cublasLtMatmulDescDestroy);
  Rows in = product.in;
  in.width = product.weights.width;
  auto a = TRY(describe(product.weights, product.out.width));
  auto b = TRY(describe(in, product.count));
  auto d = TRY(describe(product.out, product.count));
  Plan plan{std::move(operation), std::move(a), std::move(b), std::move(d), {}};

  TRY(set(plan, CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T}));
  // Tensor cores then keep the sums throughout, with fewer bits. Scales by block rule that out.
  if (in.type == DType::kFp8 && product.scaling != Scaling::kByBlock && product.tuned_for == 0) {
    TRY(set(plan, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1}));
  }
  if (product.scaling != Scaling::kNone) {
    const int32_t mode = product.scaling == Scaling::kByRow ? kOuterVectors : kVectorsOf128;
    TRY(set(plan, kAScaleMode, mode));
    TRY(set(plan, kBScaleMode, mode));
  }
  TRY(point_at_scales(plan, product));
  return plan;
}

Result<Blas::Held<cublasLtMatmulPreference_t>> Blas::preferences(bool may_split) const {
  cublasLtMatmulPreference_t created = nullptr;
  TRY(check(library_.cublasLtMatmulPreferenceCreate(&created), "take a preference"));
  Held<cublasLtMatmulPreference_t> held(created, library_.cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return check(
        library_.cublasLtMatmulPreferenceSetAttribute(created, attribute, &value, sizeof(value)),
        "take a preference");
  };
  TRY(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes}));
  // The other schemes round the parts of a split sum to 16 bits.
  TRY(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             uint32_t{may_split ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                : CUBLASLT_REDUCTION_SCHEME_NONE}));
  for (const auto alignment :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    TRY(prefer(alignment, uint32_t{16}));
  }
  return held;
}

Result<cublasLtMatmulAlgo_t> Blas::choose_algorithm(const BlasProduct& product) const {
  const Plan plan = TRY(describe(product));
  const auto wishes = TRY(preferences(/*may_split=*/product.tuned_for == 0));
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  cublasStatus_t status = library_.cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), plan.operation.get(), plan.weights.get(), plan.in.get(), plan.out.get(),
      plan.out.get(), wishes.get(), 1, &best, &found);
  if (status == CUBLAS_STATUS_SUCCESS && found == 0) status = CUBLAS_STATUS_NOT_SUPPORTED;
  TRY(check(status, multiplying(product)));
  return best.algo;
}

Result<Blas::Plan> Blas::make_plan(const BlasProduct& product) const {
  Plan plan = TRY(describe(product));
  if (product.tuned_for == 0) {
    plan.algorithm = TRY(choose_algorithm(product));
    return plan;
  }
  // The choice depends on nothing but the matrix's shape and the types.
  BlasProduct model = product;
  model.count = product.tuned_for;
  for (Rows* rows : {&model.out, &model.in, &model.weights}) {
    rows->stride = round_up(rows->width, 16);
  }
  plan.algorithm = TRY(choose_algorithm(model));
  cublasLtMatmulHeuristicResult_t needs{};
  cublasStatus_t status = library_.cublasLtMatmulAlgoCheck(
      handle_.get(), plan.operation.get(), plan.weights.get(), plan.in.get(), plan.out.get(),
      plan.out.get(), &plan.algorithm, &needs);
  if (needs.workspaceSize > kWorkspaceBytes) status = CUBLAS_STATUS_NOT_SUPPORTED;
  TRY(check(status, multiplying(product)));
  return plan;
}

}  // namespace relight::backend::cuda
