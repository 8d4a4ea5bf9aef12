#include <algorithm>
#include <set>

#include "commands/bench/commands.h"
#include "commands/bench/roofline_report.h"
#include "common/base/machine.h"
#include "common/ipc/cpu_shares.h"
#include "common/options/bindings.h"
#include "front/hub/hub.h"
#include "worker/backend/cpu/cpu_device.h"
#include "worker/backend/cpu/peaks.h"
#include "worker/loop/rank_setup.h"

namespace relight::bench {
namespace {

struct RooflineSettings {
  hub::Source source;
  protocol::WorkerConfig worker{.dtype = "auto"};
  StepShapes shapes;
  std::string output_json;
};

options::Syntax syntax_of(RooflineSettings& s) {
  using namespace options;
  return {
      .usage = "relight bench roofline [MODEL] [FLAGS]",
      .summary =
          "Measures this CPU's memory bandwidth and arithmetic peak. Given a model, it also shows "
          "each operation's share of a step, and of its limit.",
      .groups = {
          {"Flags",
           {
               {"<model> --model", options::text(s.source.name, "NAME"),
                "A folder, or a name on the Hugging Face hub."},
               {"--revision", options::text(s.source.revision, "REVISION"),
                "A branch, tag or commit."},
               {"--dtype", one_of(s.worker.dtype, {"auto", "bfloat16", "float16", "float32"}),
                "The type of unquantized weights and of the KV cache."},
               {"--quantization -q", one_of(s.worker.quantization, {"fp8", "int8", "int4"}),
                "Quantizes a 16-bit checkpoint as it loads."},
               {"--kv-cache-dtype", choice(s.worker.fp8_kv_cache, {{"auto", false}, {"fp8", true}}),
                "The type of the KV cache."},
               {"--input-len", integer(s.shapes.input_length, 1, 1 << 20),
                "Tokens in a prefill, and so the context of each decode."},
               {"--batch-size", integer(s.shapes.batch_size, 1, 1 << 12),
                "Sequences that decode together. Each is prefilled first."},
               {"--num-iters", integer(s.shapes.iterations, 1, 1 << 16),
                "Decode steps of each kind, of which the median is shown."},
               output_json_flag(s.output_json),
           }}}};
}

// Without a model, all of them.
std::set<Encoding> encodings_in(const std::vector<ProfiledStep>& steps) {
  using enum Encoding;
  if (steps.empty()) return {kFloat, kFp8, kInt8, kInt4, kMxfp4, kNvfp4};
  std::set<Encoding> encodings;
  for (const OperationProfile& operation : steps.front().operations) {
    for (const auto& [encoding, count] : operation.work.operations) encodings.insert(encoding);
  }
  return encodings;
}

Result<ProfiledModel> profile_model(RooflineSettings settings,
                                    const backend::Placement& placement) {
  if (!settings.source.name.empty()) {
    settings.worker.model_folder = TRY(hub::fetch(settings.source, hub::Contents::kModel));
  }
  const auto device = TRY(backend::open_cpu_device(placement));
  if (settings.source.name.empty()) {
    return ProfiledModel{.dtype =
                             TRY(worker::choose_dtype(settings.worker, *device, DType::kBF16))};
  }
  return profile_steps(settings.worker, settings.shapes, *device);
}

Result<void> measure_peaks(const backend::Placement& placement, const ProfiledModel& model,
                           Peaks& peaks) {
  for (const Encoding encoding : encodings_in(model.steps)) {
    const backend::CpuPeaks measured =
        TRY(backend::measure_cpu_peaks(placement, model.dtype, encoding));
    peaks.bytes_per_second = std::max(peaks.bytes_per_second, measured.bytes_per_second);
    peaks.operations_per_second[encoding] = measured.ops_per_second;
  }
  const auto has_states = [](const OperationProfile& operation) {
    return operation.work.float32_operations > 0;
  };
  if (!model.steps.empty() && std::ranges::any_of(model.steps.front().operations, has_states)) {
    peaks.float32_per_second =
        TRY(backend::measure_cpu_peaks(placement, DType::kF32, Encoding::kFloat)).ops_per_second;
  }
  return {};
}

}  // namespace

Result<int> run_roofline(options::Arguments arguments) {
  RooflineSettings settings;
  if (!TRY(options::parse_command_line(syntax_of(settings), arguments))) return 0;
  const backend::Placement placement{
      .cpus = ipc::share_cpus(ipc::describe_cpus(allowed_cpus()), usable_cpu_count(), 0, 1).cpus};
  const std::string_view path = TRY(backend::cpu_path_name());

  const ProfiledModel model = TRY(profile_model(settings, placement));
  Peaks peaks;
  TRY(measure_peaks(placement, model, peaks));

  const std::string_view dtype = worker::dtype_spelling(model.dtype);
  Report report{.fields = {{"kernels", path}, {"dtype", dtype}}};
  report.heading(fmt::format("{}, {}", path, dtype));
  report.count("Threads", "threads", std::ssize(placement.cpus));
  report_roofline(peaks, model.steps, report);
  TRY(publish(report, settings.output_json));
  return 0;
}

}  // namespace relight::bench
