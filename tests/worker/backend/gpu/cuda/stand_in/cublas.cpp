// cuBLASLt's product as its manual defines it, refusing what the manual says it refuses.

#include <cstring>
#include <vector>

#include "common/base/tensors/small_floats.h"
#include "common/base/tensors/stored_tensor.h"
#include "tests/worker/backend/gpu/cuda/stand_in/runtime.h"
#include "worker/backend/gpu/cuda/runtime/libraries.h"

namespace relight::backend::cuda {
namespace {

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

const Layout& layout_of(cublasLtMatrixLayout_t handle) {
  return *reinterpret_cast<Layout*>(handle);
}

DType type_of(cudaDataType type) {
  if (type == CUDA_R_16BF) return DType::kBF16;
  if (type == CUDA_R_16F) return DType::kF16;
  return type == CUDA_R_8F_E4M3 ? DType::kFp8 : DType::kF32;
}

// Only the form that Relight uses: d = aᵀ × b.
bool is_supported(cublasLtMatmulDesc_t operation, const Layout& a, const Layout& b,
                  const Layout& d) {
  const auto is_aligned = [](const Layout& layout) {
    return layout.leading >= layout.rows && layout.leading * size_of(layout.type) % 16 == 0;
  };
  const bool types_fit = a.type == DType::kFp8
                             ? a.rows % 16 == 0 && a.columns % 16 == 0 && d.type != DType::kFp8
                             : d.type == a.type || d.type == DType::kF32;
  return operation->data[0] == CUBLAS_OP_T && a.type == b.type && types_fit && a.rows == b.rows &&
         d.rows == a.columns && d.columns == b.columns && is_aligned(a) && is_aligned(b) &&
         is_aligned(d);
}

std::vector<float> read(const Layout& layout, const void* data) {
  std::vector<float> values(layout.rows * layout.columns);
  for (int64_t column = 0; column < layout.columns; ++column) {
    to_floats(layout.type, layout.at(data, 0, column),
              std::span(values).subspan(column * layout.rows, layout.rows));
  }
  return values;
}

[[gnu::no_sanitize("address", "alignment")]] float dot(const float* a, const float* b,
                                                       int64_t size) {
  float sum = 0;
  for (int64_t i = 0; i < size; ++i) sum += a[i] * b[i];
  return sum;
}

void write(const Layout& layout, std::byte* to, float value) {
  if (layout.type == DType::kF32) {
    *reinterpret_cast<float*>(to) = value;
  } else {
    *reinterpret_cast<uint16_t*>(to) =
        layout.type == DType::kBF16 ? float_to_bf16(value) : float_to_f16(value);
  }
}

cublasStatus_t multiply(cublasLtHandle_t, cublasLtMatmulDesc_t, const void* alpha, const void* a,
                        cublasLtMatrixLayout_t a_layout, const void* b,
                        cublasLtMatrixLayout_t b_layout, const void* beta, const void*,
                        cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
                        const cublasLtMatmulAlgo_t*, void* workspace, size_t, cudaStream_t stream) {
  const auto offset = [](const void* address) { return reinterpret_cast<uintptr_t>(address); };
  if ((offset(a) | offset(b) | offset(d)) % 16 != 0 || offset(workspace) % 256 != 0 ||
      *static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  stand_in::enqueue(stream, [=, left = layout_of(a_layout), right = layout_of(b_layout),
                             out = layout_of(d_layout)] {
    const std::vector<float> x = read(left, a);
    const std::vector<float> y = read(right, b);
    for (int64_t column = 0; column < out.columns; ++column) {
      for (int64_t row = 0; row < out.rows; ++row) {
        write(out, out.at(d, row, column),
              dot(&x[row * left.rows], &y[column * left.rows], left.rows));
      }
    }
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}

constexpr auto kAccept = [](auto...) { return CUBLAS_STATUS_SUCCESS; };

void add_descriptions(CublasLibrary& library) {
  library.cublasLtMatmulDescCreate = [](auto* operation, auto, auto) {
    return *operation = new cublasLtMatmulDescOpaque_t{}, CUBLAS_STATUS_SUCCESS;
  };
  library.cublasLtMatmulDescDestroy = [](auto* operation) {
    return delete operation, CUBLAS_STATUS_SUCCESS;
  };
  library.cublasLtMatmulDescSetAttribute = [](auto* operation, auto attribute, const void* value,
                                              size_t bytes) {
    if (attribute != CUBLASLT_MATMUL_DESC_TRANSA || bytes != 4) return CUBLAS_STATUS_INVALID_VALUE;
    return operation->data[0] = *static_cast<const int32_t*>(value), CUBLAS_STATUS_SUCCESS;
  };
  library.cublasLtMatrixLayoutCreate = [](auto* handle, auto type, auto rows, auto columns,
                                          int64_t leading) {
    *handle = reinterpret_cast<cublasLtMatrixLayout_t>(new Layout{
        type_of(type), static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
    return CUBLAS_STATUS_SUCCESS;
  };
  library.cublasLtMatrixLayoutDestroy = [](auto* handle) {
    return delete &layout_of(handle), CUBLAS_STATUS_SUCCESS;
  };
  library.cublasLtMatmulPreferenceCreate = kAccept;
  library.cublasLtMatmulPreferenceDestroy = kAccept;
  library.cublasLtMatmulPreferenceSetAttribute = kAccept;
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
                                              auto, int, auto, int* found) {
    *found = is_supported(operation, layout_of(a), layout_of(b), layout_of(d)) ? 1 : 0;
    return CUBLAS_STATUS_SUCCESS;
  };
  add_descriptions(library);
  return library;
}

}  // namespace relight::backend::cuda
