// `relight bench roofline` for a card, which the front cannot open. Its limits are measured: a copy
// within the card's memory, and a large product by cuBLASLt.
//
//   cuda_card_roofline MODEL QUANTIZATION INPUT_LENGTH BATCH_SIZE JSON_FILE

#include <cstdlib>
#include <string>

#include "commands/bench/roofline_report.h"
#include "common/base/clock.h"
#include "common/base/logging/log.h"
#include "worker/backend/gpu/cuda/cuda_device.h"
#include "worker/backend/gpu/cuda/runtime/blas.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"
#include "worker/backend/gpu/cuda/trials/workbench.h"

namespace relight::backend::cuda {
namespace {

// The first round loads the kernels and wakes the card.
Result<double> seconds_for(Workbench& workbench, FunctionRef<Result<void>()> work) {
  constexpr int kRepeats = 10;
  Time began;
  for (int round = 0; round < 2; ++round) {
    began = Time::clock::now();
    for (int i = 0; i < kRepeats; ++i) TRY(work());
    TRY(workbench.finish());
  }
  return to_seconds(Time::clock::now() - began) / kRepeats;
}

Result<bench::Peaks> measure_peaks(const Card& card) {
  const int32_t side = 64 * card.multiprocessors;
  Workbench workbench = TRY(Workbench::create(card));
  Blas blas = TRY(Blas::create());
  std::byte* workspace = TRY(workbench.allocate(Blas::kWorkspaceBytes));
  const Rows out = TRY(workbench.zeros(DType::kBF16, int64_t{8} * side, side));
  const auto peak_in = [&](DType type) -> Result<double> {
    const Rows in = TRY(workbench.rows(type, side, side, Workbench::noise, /*period=*/251));
    return 2.0 * side * side * side / TRY(seconds_for(workbench, [&] {
             return blas.multiply({out, in, in, side}, workspace, workbench.stream());
           }));
  };

  bench::Peaks peaks;
  const double in_16_bits = TRY(peak_in(DType::kBF16));
  using enum Encoding;
  for (const Encoding encoding : {kFloat, kFp8, kInt8, kInt4, kMxfp4, kNvfp4}) {
    peaks.operations_per_second[encoding] = in_16_bits;
  }
  if (card.has_fp8_products()) peaks.operations_per_second[kFp8] = TRY(peak_in(DType::kFp8));

  const size_t half = rows_bytes(out.type, int64_t{4} * side, side);
  peaks.bytes_per_second =
      2.0 * half / TRY(seconds_for(workbench, [&] {
        return check(cudaMemcpyAsync(static_cast<std::byte*>(out.data) + half, out.data, half,
                                     cudaMemcpyDeviceToDevice, workbench.stream()),
                     "copy memory");
      }));
  return peaks;
}

Result<void> profile_model(std::span<char*> arguments) {
  if (arguments.size() != 5) {
    return configuration_error("Give a model, a quantization, two sizes and a file for the JSON.");
  }
  const auto device = TRY(open_cuda_device({}));
  const Card card = TRY(find_card(0));
  const bench::Peaks peaks = TRY(measure_peaks(card));
  const bench::ProfiledModel model = TRY(bench::profile_steps(
      {.model_folder = arguments[0], .dtype = "auto", .quantization = arguments[1]},
      {.input_length = std::stoi(arguments[2]),
       .batch_size = std::stoi(arguments[3]),
       .iterations = 7},
      *device));
  bench::Report report;
  report.heading(card.describe());
  bench::report_roofline(peaks, model.steps, report);
  return bench::publish(report, arguments[4]);
}

}  // namespace
}  // namespace relight::backend::cuda

int main(int argc, char** argv) {
  const relight::Result<void> done = relight::backend::cuda::profile_model({argv + 1, argv + argc});
  if (!done) relight::log::error("{}", done.error().message);
  return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
