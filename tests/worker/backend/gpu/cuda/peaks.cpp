// A card's limits: a copy within its memory, and a large product by cuBLASLt.

#include "tests/worker/backend/gpu/roofline.h"
#include "worker/backend/gpu/cuda/cuda_device.h"
#include "worker/backend/gpu/cuda/runtime/blas.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"
#include "worker/backend/gpu/cuda/trials/workbench.h"

namespace relight::backend {
namespace cuda {
namespace {

Result<bench::Peaks> measure_peaks(const Card& card) {
  const int32_t side = 64 * card.multiprocessors;
  Workbench workbench = TRY(Workbench::create(card));
  const auto finish = [&] { return workbench.finish(); };
  Blas blas = TRY(Blas::create());
  std::byte* workspace = TRY(workbench.allocate(Blas::kWorkspaceBytes));
  const Rows out = TRY(workbench.zeros(DType::kBF16, int64_t{8} * side, side));
  const auto peak_in = [&](DType type) -> Result<double> {
    const Rows in = TRY(workbench.rows(type, side, side, Workbench::noise, /*period=*/251));
    const auto multiply = [&] {
      return blas.multiply({out, in, in, side}, workspace, workbench.stream());
    };
    return 2.0 * side * side * side / TRY(seconds_for(multiply, finish));
  };

  bench::Peaks peaks;
  const double in_16_bits = TRY(peak_in(DType::kBF16));
  using enum Encoding;
  for (const Encoding encoding : {kFloat, kFp8, kInt8, kInt4, kMxfp4, kNvfp4}) {
    peaks.operations_per_second[encoding] = in_16_bits;
  }
  if (card.has_fp8_products()) peaks.operations_per_second[kFp8] = TRY(peak_in(DType::kFp8));

  const size_t half = rows_bytes(out.type, int64_t{4} * side, side);
  const auto copy = [&] {
    return check(cudaMemcpyAsync(static_cast<std::byte*>(out.data) + half, out.data, half,
                                 cudaMemcpyDeviceToDevice, workbench.stream()),
                 "copy memory");
  };
  peaks.bytes_per_second = 2.0 * half / TRY(seconds_for(copy, finish));
  return peaks;
}

}  // namespace
}  // namespace cuda

Result<MeasuredCard> measure_card() {
  std::unique_ptr<Device> device = TRY(open_cuda_device({}));
  const cuda::Card card = TRY(cuda::find_card(0));
  bench::Peaks peaks = TRY(cuda::measure_peaks(card));
  return MeasuredCard{std::move(device), card.describe(), std::move(peaks)};
}

}  // namespace relight::backend
