// `relight bench roofline` for a card, which the front cannot open.
//
//   DEVICE_card_roofline MODEL QUANTIZATION INPUT_LENGTH BATCH_SIZE JSON_FILE

#include "tests/worker/backend/gpu/roofline.h"

#include <cstdlib>

#include "common/base/clock.h"
#include "common/base/logging/log.h"

namespace relight::backend {
namespace {

Result<void> profile_model(std::span<char*> arguments) {
  if (arguments.size() != 5) {
    return configuration_error("Give a model, a quantization, two sizes and a file for the JSON.");
  }
  const MeasuredCard card = TRY(measure_card());
  const bench::ProfiledModel model = TRY(bench::profile_steps(
      {.model_folder = arguments[0], .dtype = "auto", .quantization = arguments[1]},
      {.input_length = std::stoi(arguments[2]),
       .batch_size = std::stoi(arguments[3]),
       .iterations = 7},
      *card.device));
  bench::Report report;
  report.heading(card.description);
  bench::report_roofline(card.peaks, model.steps, report);
  return bench::publish(report, arguments[4]);
}

}  // namespace

// The first round loads the kernels and wakes the card.
Result<double> seconds_for(FunctionRef<Result<void>()> work, FunctionRef<Result<void>()> finish) {
  constexpr int kRepeats = 10;
  Time began;
  for (int round = 0; round < 2; ++round) {
    began = Time::clock::now();
    for (int i = 0; i < kRepeats; ++i) TRY(work());
    TRY(finish());
  }
  return to_seconds(Time::clock::now() - began) / kRepeats;
}

}  // namespace relight::backend

int main(int argc, char** argv) {
  const relight::Result<void> done = relight::backend::profile_model({argv + 1, argv + argc});
  if (!done) relight::log::error("{}", done.error().message);
  return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
