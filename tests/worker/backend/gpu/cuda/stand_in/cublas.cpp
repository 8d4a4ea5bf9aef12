// cuBLASLt's product as its manual defines it, refusing what the manual says it refuses. The order
// of a sum differs wherever the manual lets it: with the algorithm, which depends on the columns.

#include <cstring>
#include <vector>

#include "common/base/tensors/small_floats.h"
#include "common/base/tensors/stored_tensor.h"
#include "tests/worker/backend/gpu/cuda/stand_in/runtime.h"
#include "worker/backend/gpu/cuda/runtime/libraries.h"

namespace relight::backend::cuda {
namespace {

using stand_in::Quirk;

// Column-major.
struct Layout {
  DType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;

  std::byte* at(const void* data, int64_t row, int64_t column) const {
    return static_cast<std::byte*>(const_cast<void*>(data)) +
           (column * leading + row) * size_of(type);
  }
};

// The numbers of cublasLtMatmulMatrixScale_t.
enum ScaleMode : int32_t { kScalar = 0, kOuterVectors = 3, kVectorsOf128 = 4 };

struct Operation {
  int32_t transposes_a = CUBLAS_OP_N;
  int8_t accumulates_fast = 0;
  const float* scales[2] = {};
  int32_t modes[2] = {kScalar, kScalar};
};

struct Preference {
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

struct Algorithm {
  int64_t splits = 1;  // Each sums a stretch of the terms.
  int64_t lanes = 1;   // Within a split, each sums every so many.
};

template <typename Real, typename Handle>
Real& real(Handle handle) {
  return *reinterpret_cast<Real*>(handle);
}

DType type_of(cudaDataType type) {
  if (type == CUDA_R_16BF) return DType::kBF16;
  if (type == CUDA_R_16F) return DType::kF16;
  return type == CUDA_R_8F_E4M3 ? DType::kFp8 : DType::kF32;
}

bool scales_fit(const Operation& operation, const Layout& d, DType type) {
  const int32_t mode = operation.modes[0];
  if (type != DType::kFp8) return mode == kScalar && operation.accumulates_fast == 0;
  if (mode == kScalar) return operation.modes[1] == kScalar;
  const auto is_aligned = [](const float* scales) {
    return scales != nullptr && reinterpret_cast<uintptr_t>(scales) % 16 == 0;
  };
  return stand_in::capability() == 90 && operation.modes[1] == mode &&
         is_aligned(operation.scales[0]) && is_aligned(operation.scales[1]) &&
         (mode == kOuterVectors ||
          (operation.accumulates_fast == 0 && d.rows % 4 == 0 && d.columns % 4 == 0));
}

// Only the form that Relight uses: d = aᵀ × b.
bool is_supported(cublasLtMatmulDesc_t handle, cublasLtMatrixLayout_t left,
                  cublasLtMatrixLayout_t right, cublasLtMatrixLayout_t out) {
  const auto& operation = real<Operation>(handle);
  const auto& a = real<Layout>(left);
  const auto& b = real<Layout>(right);
  const auto& d = real<Layout>(out);
  const auto is_aligned = [](const Layout& layout) {
    return layout.leading >= layout.rows && layout.leading * size_of(layout.type) % 16 == 0;
  };
  const bool types_fit = a.type == DType::kFp8
                             ? a.rows % 16 == 0 && a.columns % 16 == 0 && d.type != DType::kFp8
                             : d.type == a.type || d.type == DType::kF32;
  return operation.transposes_a == CUBLAS_OP_T && a.type == b.type && types_fit &&
         a.rows == b.rows && d.rows == a.columns && d.columns == b.columns && is_aligned(a) &&
         is_aligned(b) && is_aligned(d) && scales_fit(operation, d, a.type);
}

Algorithm algorithm_for(int64_t columns, const Preference& preference) {
  const bool splits = preference.reductions != CUBLASLT_REDUCTION_SCHEME_NONE && columns <= 256;
  return {.splits = splits ? 1 + columns % 3 : 1, .lanes = columns <= 16 ? 2 : 8};
}

// With the scales of blocks, if it has those.
std::vector<float> read(const Layout& layout, const void* data, const float* scales, int32_t mode) {
  std::vector<float> values(layout.rows * layout.columns);
  for (int64_t column = 0; column < layout.columns; ++column) {
    float* first = &values[column * layout.rows];
    to_floats(layout.type, layout.at(data, 0, column), std::span(first, layout.rows));
    for (int64_t row = 0; mode == kVectorsOf128 && row < layout.rows; ++row) {
      first[row] *= scales[row / 128 * layout.columns + column];
    }
  }
  return values;
}

[[gnu::no_sanitize("address", "alignment")]] float dot(const float* a, const float* b, int64_t size,
                                                       Algorithm algorithm) {
  float total = 0;
  for (int64_t split = 0; split < algorithm.splits; ++split) {
    float sums[8] = {};
    const int64_t end = size * (split + 1) / algorithm.splits;
    for (int64_t i = size * split / algorithm.splits; i < end; ++i) {
      sums[i & (algorithm.lanes - 1)] += a[i] * b[i];
    }
    for (const float sum : sums) total += sum;
  }
  return total;
}

void write(const Layout& layout, std::byte* to, float value) {
  if (layout.type == DType::kF32) {
    *reinterpret_cast<float*>(to) = value;
  } else {
    *reinterpret_cast<uint16_t*>(to) =
        layout.type == DType::kBF16 ? float_to_bf16(value) : float_to_f16(value);
  }
}

cublasStatus_t multiply(cublasLtHandle_t, cublasLtMatmulDesc_t handle, const void* alpha,
                        const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                        cublasLtMatrixLayout_t b_layout, const void* beta, const void*,
                        cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
                        const cublasLtMatmulAlgo_t* chosen, void* workspace, size_t,
                        cudaStream_t stream) {
  const auto offset = [](const void* address) { return reinterpret_cast<uintptr_t>(address); };
  if ((offset(a) | offset(b) | offset(d)) % 16 != 0 || offset(workspace) % 256 != 0 ||
      *static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0 ||
      !is_supported(handle, a_layout, b_layout, d_layout)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  Algorithm algorithm = real<const Algorithm>(chosen);
  if (stand_in::has(Quirk::kUnsteadyCublas))
    algorithm.splits = 1 + real<Layout>(d_layout).columns % 3;
  const float error = real<Layout>(a_layout).type == DType::kFp8 ? stand_in::error_factor() : 1;
  stand_in::enqueue(stream, [=, operation = real<Operation>(handle), left = real<Layout>(a_layout),
                             right = real<Layout>(b_layout), out = real<Layout>(d_layout)] {
    const std::vector<float> x = read(left, a, operation.scales[0], operation.modes[0]);
    const std::vector<float> y = read(right, b, operation.scales[1], operation.modes[1]);
    for (int64_t column = 0; column < out.columns; ++column) {
      for (int64_t row = 0; row < out.rows; ++row) {
        float sum = dot(&x[row * left.rows], &y[column * left.rows], left.rows, algorithm);
        if (operation.modes[0] == kOuterVectors) {
          sum *= operation.scales[0][row] * operation.scales[1][column];
        }
        write(out, out.at(d, row, column), sum * error);
      }
    }
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Value>
cublasStatus_t assign(Value& to, const void* from, size_t bytes) {
  if (bytes != sizeof(Value)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&to), from, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_attribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
                             const void* value, size_t bytes) {
  constexpr int kAScaleMode = 31;
  auto& operation = real<Operation>(handle);
  switch (static_cast<int>(attribute)) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return assign(operation.transposes_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM:
      return assign(operation.accumulates_fast, value, bytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
      return assign(operation.scales[attribute - CUBLASLT_MATMUL_DESC_A_SCALE_POINTER], value,
                    bytes);
    case kAScaleMode:
    case kAScaleMode + 1:
      if (stand_in::has(Quirk::kOldCublas)) return CUBLAS_STATUS_INVALID_VALUE;
      return assign(operation.modes[attribute - kAScaleMode], value, bytes);
    default:
      return CUBLAS_STATUS_INVALID_VALUE;
  }
}

constexpr auto kAccept = [](auto...) { return CUBLAS_STATUS_SUCCESS; };

template <typename Real>
constexpr auto kCreate = []<typename Handle>(Handle* handle, auto...) {
  return *handle = reinterpret_cast<Handle>(new Real), CUBLAS_STATUS_SUCCESS;
};

template <typename Real>
constexpr auto kDestroy =
    [](auto handle) { return delete &real<Real>(handle), CUBLAS_STATUS_SUCCESS; };

void add_descriptions(CublasLibrary& library) {
  library.cublasLtMatmulDescCreate = kCreate<Operation>;
  library.cublasLtMatmulDescDestroy = kDestroy<Operation>;
  library.cublasLtMatmulDescSetAttribute = set_attribute;
  library.cublasLtMatrixLayoutCreate = [](auto* handle, auto type, auto rows, auto columns,
                                          int64_t leading) {
    *handle = reinterpret_cast<cublasLtMatrixLayout_t>(new Layout{
        type_of(type), static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
    return CUBLAS_STATUS_SUCCESS;
  };
  library.cublasLtMatrixLayoutDestroy = kDestroy<Layout>;
  library.cublasLtMatmulPreferenceCreate = kCreate<Preference>;
  library.cublasLtMatmulPreferenceDestroy = kDestroy<Preference>;
  library.cublasLtMatmulPreferenceSetAttribute = [](auto handle, auto attribute, const void* value,
                                                    size_t bytes) {
    if (attribute != CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return CUBLAS_STATUS_SUCCESS;
    return assign(real<Preference>(handle).reductions, value, bytes);
  };
}

}  // namespace

Result<CublasLibrary> open_cublas() {
  CublasLibrary library;
  library.cublasLtCreate = kAccept;
  library.cublasLtDestroy = kAccept;
  library.cublasLtGetStatusString = [](cublasStatus_t) { return "the stand-in refused"; };
  library.cublasLtGetVersion = [] { return size_t{0}; };
  library.cublasLtMatmul = multiply;
  library.cublasLtMatmulAlgoGetHeuristic = [](auto, auto operation, auto a, auto b, auto, auto d,
                                              auto preference, int, auto* best, int* found) {
    *found = is_supported(operation, a, b, d) ? 1 : 0;
    real<Algorithm>(&best->algo) =
        algorithm_for(real<Layout>(d).columns, real<Preference>(preference));
    return CUBLAS_STATUS_SUCCESS;
  };
  library.cublasLtMatmulAlgoCheck = [](auto, auto operation, auto a, auto b, auto, auto d, auto,
                                       auto) {
    return is_supported(operation, a, b, d) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  };
  add_descriptions(library);
  return library;
}

}  // namespace relight::backend::cuda
