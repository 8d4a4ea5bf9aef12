#include "front/telemetry/crash_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <type_traits>
#include <utility>

#include "common/base/files/crash_report_files.h"
#include "common/base/files/file.h"
#include "common/base/json.h"
#include "common/protocol/cache_bounds.h"

namespace relight::engine {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "relight-crash-report";

// How each enumeration is spelt, in the order of its values.

constexpr auto names(protocol::FaultCause) { return protocol::kFaultCauseNames; }
constexpr auto names(protocol::OutputKind) { return std::array{"tokens", "embedding"}; }
constexpr auto names(ipc::DeviceKind) { return std::array{"cpu", "cuda", "vulkan"}; }
constexpr auto names(Pooling) {
  return std::array{"last", "first", "mean", "all", "max", "weighted_mean", "root_mean"};
}
constexpr auto names(DraftMethod) { return kDraftMethodNames; }
constexpr auto names(LogprobsMode) {
  return std::array{"raw_logprobs", "raw_logits", "processed_logprobs", "processed_logits"};
}

// The format, for reading and writing alike. Only what is listed here ever reaches a report.

template <typename T, typename Record>
concept Is = std::is_same_v<std::remove_const_t<T>, Record>;

// A report that lacks one of these was written before there was such a thing.
constexpr std::string_view kOptionalFields[] = {
    "tower", "views", "looks", "draft", "is_draft", "drafting", "feeds_head", "batch_invariant"};

void fields(Is<protocol::Fault> auto& fault, auto&& field) {
  field("cause", fault.cause);
  field("rank", fault.rank);
  field("detail", fault.detail);
}

void fields(Is<protocol::Adapter> auto& adapter, auto&& field) {
  field("id", adapter.id);
  field("folder", adapter.files.path);
}

void fields(Is<protocol::TowerConfig> auto& tower, auto&& field) {
  field("most_tokens", tower.most_tokens);
  field("scales", tower.scales);
  field("offsets", tower.offsets);
  field("stages", tower.stages);
  field("pixels_per_token", tower.pixels_per_token);
}

void fields(Is<ViewPlace> auto& view, auto&& field) {
  field("first", view.first);
  field("columns", view.columns);
  field("rows", view.rows);
}

void fields(Is<core::LookShape> auto& look, auto&& field) {
  field("view", look.view);
  field("first_stage", look.first_stage);
  field("end_stage", look.end_stage);
}

void fields(Is<protocol::DraftConfig> auto& draft, auto&& field) {
  field("method", draft.method);
  field("folder", draft.files.path);
  field("quantization", draft.quantization);
  field("samples", draft.samples);
}

void fields(Is<protocol::DraftOrder> auto& order, auto&& field) {
  field("first", order.first);
  field("count", order.count);
  field("proposals", order.proposals);
}

void fields(Is<protocol::WorkerConfig> auto& worker, auto&& field) {
  field("model_folder", worker.model_folder);
  field("config_overrides", worker.config_overrides);
  field("dtype", worker.dtype);
  field("quantization", worker.quantization);
  field("fp8_kv_cache", worker.fp8_kv_cache);
  field("pooling", worker.pooling);
  field("logprobs_mode", worker.logprobs_mode);
  field("max_model_len", worker.max_model_len);
  field("max_num_seqs", worker.max_num_seqs);
  field("max_num_batched_tokens", worker.max_num_batched_tokens);
  field("max_logprobs", worker.max_logprobs);
  field("max_draft_tokens", worker.max_draft_tokens);
  field("block_size", worker.block_size);
  field("max_loras", worker.max_loras);
  field("max_lora_rank", worker.max_lora_rank);
  field("tensor_parallel_size", worker.tensor_parallel_size);
  field("pipeline_parallel_size", worker.pipeline_parallel_size);
  field("memory_utilization", worker.memory_utilization);
  field("enforce_eager", worker.enforce_eager);
  field("batch_invariant", worker.batch_invariant);
  field("tower", worker.tower);
  field("draft", worker.draft);
}

void fields(Is<CacheGroup> auto& group, auto&& field) {
  field("window", group.window);
  field("columns", group.columns);
  field("is_draft", group.is_draft);
}

void fields(Is<CacheShape> auto& shape, auto&& field) {
  field("groups", shape.groups);
  field("state_blocks", shape.state_blocks);
}

void fields(Is<StateSave> auto& save, auto&& field) {
  field("position", save.position);
  field("blocks", save.blocks);
}

void fields(Is<core::RowShape> auto& row, auto&& field) {
  field("slot", row.slot);
  field("first", row.first);
  field("count", row.count);
  field("drafts", row.drafts);
  field("prompt_length", row.prompt_length);
  field("output", row.output);
  field("adapter", row.adapter);
  field("logprobs", row.logprobs);
  field("produces_output", row.produces_output);
  field("scores_prompt", row.scores_prompt);
  field("greedy", row.greedy);
  field("masked", row.masked);
  field("blocks", row.blocks);
  field("state", row.state);
  field("saves", row.saves);
  field("views", row.views);
  field("looks", row.looks);
  field("drafting", row.drafting);
}

void fields(Is<core::StepShape> auto& step, auto&& field) {
  field("id", step.id);
  field("acknowledged", step.acknowledged);
  field("allow_graphs", step.allow_graphs);
  field("rows", step.rows);
  field("feeds_head", step.feeds_head);
}

void fields(Is<CrashReport> auto& report, auto&& field) {
  field("written_by", report.written_by);
  field("unix_time", report.time);
  field("replica", report.replica);
  field("epoch", report.epoch);
  field("fault", report.fault);
  field("response", report.response);
  field("device", report.device);
  field("worker", report.worker);
  field("adapters", report.adapters);
  field("vocabulary", report.vocabulary);
  field("blocks", report.blocks);
  field("cache", report.cache);
  field("steps", report.steps);
}

template <typename T>
json::value encode(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return json::string(names(value).at(static_cast<size_t>(value)));
  } else if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else if constexpr (std::is_same_v<T, std::string>) {
    return json::string(value);
  } else if constexpr (std::is_same_v<T, std::chrono::sys_seconds>) {
    return value.time_since_epoch().count();
  } else if constexpr (std::ranges::range<T>) {
    json::array items;
    for (const auto& item : value) items.push_back(encode(item));
    return items;
  } else {
    json::object object;
    fields(value, [&](const char* name, const auto& member) { object[name] = encode(member); });
    return object;
  }
}

// Returns the path, such as ".steps[0].id", of the first thing that is missing or of a wrong type.
template <typename T>
std::optional<std::string> decode(const json::value& from, T& to) {
  std::string here;
  if constexpr (std::is_enum_v<T>) {
    std::string name;
    if (decode(from, name)) return here;
    const auto known = names(to);
    const auto found = std::find(known.begin(), known.end(), name);
    if (found == known.end()) return here;
    to = static_cast<T>(found - known.begin());
  } else if constexpr (std::is_same_v<T, bool>) {
    if (!from.is_bool()) return here;
    to = from.get_bool();
  } else if constexpr (std::is_arithmetic_v<T>) {
    boost::system::error_code failure;
    to = from.to_number<T>(failure);
    if (failure) return here;
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!from.is_string()) return here;
    to = std::string_view(from.get_string());
  } else if constexpr (std::is_same_v<T, std::chrono::sys_seconds>) {
    if (!from.is_int64()) return here;
    to = T(std::chrono::seconds(from.get_int64()));
  } else if constexpr (std::ranges::range<T>) {
    if (!from.is_array()) return here;
    for (const json::value& item : from.get_array()) {
      if (auto bad = decode(item, to.emplace_back())) {
        return fmt::format("[{}]{}", to.size() - 1, *bad);
      }
    }
  } else {
    if (!from.is_object()) return here;
    std::optional<std::string> first_bad;
    fields(to, [&](const char* name, auto& member) {
      if (first_bad) return;
      const json::value* found = from.get_object().if_contains(name);
      if (!found && std::ranges::count(kOptionalFields, name) > 0) return;
      if (auto bad = found ? decode(*found, member) : here) first_bad = "." + (name + *bad);
    });
    return first_bad;
  }
  return std::nullopt;
}

bool within(int64_t value, int64_t least, int64_t most) { return value >= least && value <= most; }

// Version 1 knew one kind of cache: a block of every layer for each line of a table.
void upgrade_from_version_1(json::object& report) {
  report["version"] = 2;
  report["cache"] = encode(report["blocks"] == json::value(0) ? CacheShape() : CacheShape::plain());
  const auto items = [](json::object& object, const char* name) {
    std::vector<json::object*> found;
    if (json::array* array = object[name].if_array()) {
      for (json::value& item : *array) {
        if (item.is_object()) found.push_back(&item.get_object());
      }
    }
    return found;
  };
  for (json::object* step : items(report, "steps")) {
    for (json::object* row : items(*step, "rows")) {
      (*row)["state"] = json::array();
      (*row)["saves"] = json::array();
    }
  }
}

// The first field of the row that is out of range.
std::optional<std::string_view> check_row(const CrashReport& report, const core::RowShape& row) {
  const protocol::WorkerConfig& worker = report.worker;
  if (!within(row.slot, 0, worker.max_num_seqs - 1)) return "slot";
  if (!within(row.first, 0, report.blocks > 0 ? worker.max_model_len - 1 : 0)) return "first";
  if (!within(row.count, row.looks.empty() ? 1 : 0, worker.max_model_len - row.first))
    return "count";
  if (!within(row.drafts, 0, std::min(worker.max_draft_tokens, std::max(row.count - 1, 0))))
    return "drafts";
  if (!within(row.prompt_length, 1, worker.max_model_len)) return "prompt_length";
  if (!within(row.logprobs, kNoLogprobs, worker.max_logprobs)) return "logprobs";
  if (row.adapter != protocol::kNoAdapter &&
      std::ranges::count(report.adapters, row.adapter, &protocol::Adapter::id) == 0) {
    return "adapter";
  }
  const protocol::CacheBounds bounds{report.cache, report.blocks, worker.block_size};
  if (!bounds.check_lines(row.blocks, 0, row.first) ||
      !bounds.covers(row.blocks, row.first + row.count)) {
    return "blocks";
  }
  if (row.count > 0 && !bounds.check_states(row.first, row.count, row.state, row.saves))
    return "saves";
  for (const ViewPlace& view : row.views) {
    if (view.columns < 1 || !within(view.rows, 1, worker.tower.most_tokens / view.columns) ||
        !within(view.first, 0, row.prompt_length - view.tokens())) {
      return "views";
    }
  }
  for (const core::LookShape& look : row.looks) {
    if (!within(look.view, 0, std::ssize(row.views) - 1)) return "looks";
  }
  const protocol::DraftOrder& order = row.drafting;
  const int32_t end = row.first + row.count;
  if (!within(order.proposals, 0, std::min(worker.max_draft_tokens, worker.max_model_len - end)) ||
      !within(order.first, 0, end) ||
      !within(order.count, 0, end + order.proposals - order.first) ||
      !bounds.covers(row.blocks, end + order.proposals)) {
    return "drafting";
  }
  return std::nullopt;
}

std::optional<std::string> check_step(const CrashReport& report, const core::StepShape& step) {
  std::set<protocol::Slot> slots;
  int64_t tokens = 0;
  for (size_t i = 0; i < step.rows.size(); ++i) {
    const core::RowShape& row = step.rows[i];
    if (auto bad = check_row(report, row)) return fmt::format("rows[{}].{}", i, *bad);
    if (!slots.insert(row.slot).second) return fmt::format("rows[{}].slot", i);
    tokens += row.count;
  }
  if (tokens > report.worker.max_num_batched_tokens) return "rows";
  return std::nullopt;
}

std::optional<std::string> check(const CrashReport& report) {
  const protocol::WorkerConfig& worker = report.worker;
  for (const auto& [name, value] :
       {std::pair{"vocabulary", report.vocabulary},
        {"worker.max_model_len", worker.max_model_len},
        {"worker.max_num_seqs", worker.max_num_seqs},
        {"worker.max_num_batched_tokens", worker.max_num_batched_tokens},
        {"worker.block_size", worker.block_size},
        {"worker.tensor_parallel_size", worker.tensor_parallel_size},
        {"worker.pipeline_parallel_size", worker.pipeline_parallel_size}}) {
    if (value < 1) return name;
  }
  if (const protocol::TowerConfig& tower = worker.tower;
      tower.most_tokens != 0 && (!within(tower.most_tokens, 1, worker.max_model_len) ||
                                 !within(tower.pixels_per_token, 1, 1 << 12) ||
                                 tower.scales.size() != 3 || tower.offsets.size() != 3)) {
    return "worker.tower";
  }
  if (report.blocks < 0) return "blocks";
  if (!report.cache.is_valid()) return "cache";
  for (size_t i = 0; i < report.steps.size(); ++i) {
    if (auto bad = check_step(report, report.steps[i])) return fmt::format("steps[{}].{}", i, *bad);
  }
  return std::nullopt;
}

void delete_oldest_reports(const fs::path& folder) {
  // Another server may share the folder, and be doing the same.
  std::error_code ignored;
  const std::vector<fs::path> reports = crash_reports_in(folder);
  for (size_t i = 0; i + kMaxCrashReports < reports.size(); ++i) fs::remove(reports[i], ignored);
}

}  // namespace

CrashReport make_crash_report(const core::event::FaultSeen& seen,
                              const ipc::ClusterConfig& cluster) {
  return {.time = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()),
          .epoch = seen.epoch,
          .fault = seen.fault,
          .response = seen.response,
          .device = cluster.device,
          .worker = cluster.worker,
          .steps = seen.recent_steps};
}

std::string crash_report_json(const CrashReport& report) {
  json::object object{{"format", kFormat}, {"version", kCrashReportVersion}};
  fields(report, [&](const char* name, const auto& member) { object[name] = encode(member); });
  return to_json(json::value(std::move(object)));
}

Result<CrashReport> read_crash_report(const fs::path& file) {
  json::object object = TRY(read_json_object(file));
  if (object["format"] != json::value(kFormat)) {
    return configuration_error("{} is not a Relight crash report.", file.string());
  }
  if (object["version"] == json::value(1)) upgrade_from_version_1(object);
  if (object["version"] != json::value(kCrashReportVersion)) {
    return configuration_error(
        "{} is a crash report of version {}, and this build reads up to version {}. Use the "
        "release "
        "that wrote it.",
        file.string(), to_json(object["version"]), kCrashReportVersion);
  }
  CrashReport report;
  if (const auto bad = decode(json::value(std::move(object)), report)) {
    return configuration_error("{} is damaged: {} is missing or of the wrong type.", file.string(),
                               bad->substr(1));
  }
  if (const auto bad = check(report)) {
    return configuration_error("{} is damaged: {} is out of range.", file.string(), *bad);
  }
  return report;
}

Result<fs::path> write_crash_report(const fs::path& folder, std::string_view report_json) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) {
    return make_error(ErrorKind::kSystem, "Cannot make the folder {}: {}.", folder.string(),
                      failure.message());
  }
  fs::path file = folder / crash_report_name(std::chrono::system_clock::now());
  TRY(replace_file(file, report_json));
  delete_oldest_reports(folder);
  return file;
}

Result<void> note_giving_up(const fs::path& report_file, std::string_view reason) {
  json::object report = TRY(read_json_object(report_file));
  report["gave_up"] = reason;
  return replace_file(report_file, to_json(json::value(std::move(report))));
}

}  // namespace relight::engine
