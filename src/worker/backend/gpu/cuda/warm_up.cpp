#include "worker/backend/gpu/cuda/warm_up.h"

#include <vector>

#include "worker/backend/gpu/cuda/flashinfer/paged.h"
#include "worker/backend/gpu/cuda/hopper/hopper.h"
#include "worker/backend/gpu/cuda/kernels/signals.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"
#include "worker/backend/gpu/cuda/runtime/stream.h"
#include "worker/backend/gpu/cuda/trials/workbench.h"

namespace relight::backend::cuda {
namespace {

Result<void> load_our_module() {
  constexpr std::string_view kAction = "load a kernel";
  cudaFunction_t any = nullptr;
  TRY(check(cudaGetFuncBySymbol(&any, any_kernel()), kAction));
  const Result<LoadingLibrary> driver = open_loading();
  if (!driver) return {};  // An older one only makes a recovery slower.
  CUmodule module = nullptr;
  unsigned count = 0;
  TRY(check(driver->cuFuncGetModule(&module, any), kAction));
  TRY(check(driver->cuModuleGetFunctionCount(&count, module), kAction));
  std::vector<CUfunction> kernels(count);
  TRY(check(driver->cuModuleEnumerateFunctions(kernels.data(), count, module), kAction));
  for (CUfunction kernel : kernels) TRY(check(driver->cuFuncLoad(kernel), kAction));
  return {};
}

Result<void> load_kernels(const Card& card) {
  TRY(load_our_module());
  FlashInfer<64>::load();
  FlashInfer<128>::load();
  FlashInfer<256>::load();
  TRY(check(cudaGetLastError(), "load FlashInfer's kernels"));
  if (!card.is_hopper()) return {};
  TRY(check(hopper::load_attention(), "load Hopper's attention"));
  return check(hopper::load_products(), "load Hopper's products");
}

// A standby knows no model yet. A matrix that fills the card gets much the same kernels.
Result<void> load_products(const Card& card, Blas& blas) {
  const int32_t side = 32 * card.multiprocessors;
  Workbench bench = TRY(Workbench::create(card));
  std::byte* workspace = TRY(bench.allocate(Blas::kWorkspaceBytes));
  const Rows zeros = TRY(bench.zeros(DType::kBF16, side, side));
  Rows out = TRY(bench.zeros(DType::kBF16, side / 4, side));
  for (const DType type : {DType::kBF16, DType::kF16, DType::kFp8}) {
    if (type == DType::kFp8 && !card.has_fp8_products()) break;
    const Rows in = padded_rows(zeros.data, type, side);
    out.type = type == DType::kF16 ? type : DType::kBF16;
    for (int32_t count = 1; count <= side / 4; count *= 4) {
      const Result<void> done = blas.multiply({out, in, in, count}, workspace, bench.stream());
      if (type != DType::kFp8) TRY(done);  // FP8 has a trial, and a way to do without it.
    }
  }
  return bench.finish();
}

}  // namespace

Result<void> warm_up(const Card& card, Blas& blas) {
  if (const Result<void> loaded = load_kernels(card); !loaded) {
    return configuration_error(
        "{} This build may have no code for {}: update the driver, or run `make cuda "
        "CUDA_ARCHS={}`.",
        loaded.error().message, card.describe(), card.capability);
  }
  return load_products(card, blas);
}

}  // namespace relight::backend::cuda
