#include "commands/replay/command.h"

#include <optional>
#include <string>
#include <vector>

#include "commands/replay/rerun.h"
#include "common/base/logging/log.h"
#include "common/ipc/lending/shelf.h"
#include "common/options/bindings.h"
#include "common/options/settings.h"
#include "common/options/table/setting_bindings.h"
#include "front/deployment/pinning.h"
#include "front/hub/hub.h"
#include "front/telemetry/crash_report.h"

namespace relight::replay {
namespace {

struct ReplayFlags {
  std::string report;
  std::string model;
  std::optional<ipc::DeviceKind> device;
  options::RecoverySettings recovery;
};

options::Syntax syntax_of(ReplayFlags& flags) {
  using namespace options;
  return {
      .usage = "relight replay REPORT [FLAGS]",
      .summary =
          "Runs the steps of a crash report again, on synthetic tokens. Exits with 1 if a fault "
          "recurs, 0 if none does, and 2 if it could not run them.",
      .groups = {{"Flags",
                  {{"<report>", text(flags.report, "FILE"), "A file from --crash-report-dir."},
                   {"--model", text(flags.model, "NAME"),
                    "The same model, as a folder or a hub name, if it is not where the report "
                    "says."},
                   {"--device",
                    choice(flags.device, {{"cpu", ipc::DeviceKind::kCpu},
                                          {"cuda", ipc::DeviceKind::kCuda},
                                          {"vulkan", ipc::DeviceKind::kVulkan}}),
                    "By default, the report's."},
                   {"--hang-timeout", seconds(flags.recovery.hang_timeout, 0.01),
                    "No progress for this long is a fault."},
                   {"--inject-fault", injected_faults(flags.recovery.injected_faults),
                    "As for `relight serve`. A report does not record these."}}}}};
}

Result<engine::PinnedModel> find_model(const ReplayFlags& flags,
                                       const engine::CrashReport& report) {
  std::string folder = report.worker.model_folder;
  if (!flags.model.empty()) {
    folder = TRY(hub::fetch({.name = flags.model}, hub::Contents::kModel));
  } else if (std::error_code unreadable; !std::filesystem::is_directory(folder, unreadable)) {
    return configuration_error("The report's model, {}, is not here. Name it with --model.",
                               folder);
  }
  // The workers would refuse tokens that the model lacks, and that would pass for the fault.
  engine::PinnedModel model = TRY(
      engine::pin_model(std::make_shared<PinnedFolder>(folder), report.worker.config_overrides));
  const int32_t vocabulary = model.config.vocabulary;
  if (vocabulary != report.vocabulary) {
    return configuration_error("{} is not the report's model: it has {} tokens, not {}.", folder,
                               vocabulary, report.vocabulary);
  }
  return model;
}

std::string describe_fault(const protocol::Fault& fault) {
  return fmt::format("{} on rank {} ({})", name_of(fault.cause), fault.rank, fault.detail);
}

std::string describe_place(const engine::CrashReport& report, const Recurrence& recurrence) {
  if (!recurrence.has_loaded) return "while the workers loaded";
  if (!recurrence.step) return "while filling the context of the reported steps";
  const core::StepShape& step = report.steps[*recurrence.step];
  int32_t tokens = 0;
  for (const core::RowShape& row : step.rows) tokens += row.count;
  return fmt::format("in step {} (rows: {}, tokens: {}), which {}", step.id, step.rows.size(),
                     tokens, step.acknowledged ? "had passed before" : "was in flight then");
}

Result<int> replay_report(const ReplayFlags& flags, const std::filesystem::path& program_folder) {
  if (flags.report.empty()) return configuration_error("Name a crash report first.");
  engine::CrashReport report = TRY(engine::read_crash_report(flags.report));
  const auto shelf = TRY(ipc::Shelf::create());
  const engine::PinnedModel model = TRY(find_model(flags, report));
  TRY(shelf->put(model.files));
  std::shared_ptr<PinnedFolder> draft_files;
  if (protocol::DraftConfig& draft = report.worker.draft; !draft.files.path.empty()) {
    draft_files = std::make_shared<PinnedFolder>(draft.files.path);
    TRY(engine::pin_draft(draft_files, draft.method, model.config));
    TRY(shelf->put(draft_files));
    draft.files = draft_files->manifest();
  }
  std::vector<std::shared_ptr<PinnedFolder>> adapters;
  for (protocol::Adapter& adapter : report.adapters) {
    adapters.push_back(TRY(engine::pin_adapter(adapter.files.path, report.worker.max_lora_rank)));
    TRY(shelf->put(adapters.back()));
    adapter.files = adapters.back()->manifest();
  }
  ipc::ClusterConfig config{.program_folder = program_folder,
                            .device = flags.device.value_or(report.device),
                            .worker = report.worker,
                            .shelf = shelf,
                            .model_files = model.files->manifest(),
                            .keeper_timeout = flags.recovery.hang_timeout};
  config.worker.injected_faults = flags.recovery.injected_faults;

  log::info("Relight {} reported: {}. Replaying {} steps.", report.written_by,
            describe_fault(report.fault), report.steps.size());
  const auto cluster = TRY(ipc::Cluster::create(config));
  const auto recurrence = TRY(rerun(*cluster, report, flags.recovery.hang_timeout));
  if (!recurrence) {
    fmt::print(
        "The fault did not recur. It may depend on the tokens, the timing or the machine.\n");
    return 0;
  }
  fmt::print("{} {}: {}.\n",
             recurrence->fault.cause == report.fault.cause ? "The fault recurred"
                                                           : "A different fault occurred",
             describe_place(report, *recurrence), describe_fault(recurrence->fault));
  return 1;
}

}  // namespace

Result<int> run_command(options::Arguments arguments, const std::filesystem::path& program_folder) {
  ReplayFlags flags;
  if (!TRY(options::parse_command_line(syntax_of(flags), arguments))) return 0;
  const Result<int> status = replay_report(flags, program_folder);
  return status ? status : configuration_error("{}", status.error().message);
}

}  // namespace relight::replay
