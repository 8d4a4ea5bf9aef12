#include "front/program/plan.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <string>

#include "common/base/files/held_file.h"
#include "common/base/json.h"
#include "common/base/version.h"
#include "common/protocol/serial.h"
#include "front/api/routes.h"

template <>
struct relight::protocol::codec::AsText<boost::json::object> {
  static std::string write(const json::object& object) { return to_json(object); }
  static bool read(std::string_view text, json::object& object) {
    Result<json::value> value = parse_json(text);
    if (value) object = std::move(value->as_object());
    return static_cast<bool>(value);
  }
};

namespace relight::front {
namespace {

constexpr double kUsualDeviceShare = 0.92;
constexpr double kLeastDeviceShare = 0.01;

// A copy counts as another build. That costs only the loading of the weights.
std::string stamp_programs(const std::filesystem::path& folder) {
  std::set<std::string> stamps;
  std::error_code absent;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder, absent)) {
    struct stat status{};
    if (!path.filename().native().starts_with("relight-") || ::stat(path.c_str(), &status) != 0)
      continue;
    stamps.insert(fmt::format("{} {} {} {}.{}", path.native(), status.st_ino, status.st_size,
                              status.st_mtim.tv_sec, status.st_mtim.tv_nsec));
  }
  return protocol::encode_own(std::vector(stamps.begin(), stamps.end()));
}

// Without what a front may change though it takes over another's weights and open requests.
options::Settings essentials_of(options::Settings settings) {
  settings.http = {};
  settings.logs = {};
  settings.recovery = {.injected_faults = settings.recovery.injected_faults};
  settings.model.hf_token.clear();
  settings.memory.request_memory_bytes.reset();
  settings.scheduler.max_num_queued_reqs.reset();
  settings.scheduler.max_num_queued_tokens.reset();
  return settings;
}

// Those that ask for no part of a GPU share equally what the others leave.
double equal_device_share(const std::vector<options::Settings>& models) {
  double left = kUsualDeviceShare;
  int sharers = 0;
  for (const options::Settings& settings : models) {
    if (settings.model.device == options::Device::kCpu) continue;
    left -= settings.memory.gpu_memory_utilization.value_or(0);
    sharers += settings.memory.gpu_memory_utilization ? 0 : 1;
  }
  return std::max(left / std::max(sharers, 1), kLeastDeviceShare);
}

}  // namespace

Result<calls::Plan> make_plan(const std::vector<options::Settings>& models,
                              const std::filesystem::path& program_folder) {
  const options::LogSettings& logs = models.front().logs;
  calls::Plan plan{
      .version = std::string(version()),
      .http = models.front().http,
      .log_level = static_cast<int32_t>(logs.level),
      .access_log = {logs.access_log, logs.access_log_as_json, logs.access_log_excluded_paths},
      .crash_report_dir = models.front().recovery.crash_report_dir};
  for (const api::Route& route : api::routes()) {
    plan.routes.push_back({.method = std::string(route.method),
                           .path = std::string(route.path),
                           .reads_body = route.has(api::kReadsBody),
                           .is_unguarded = route.has(api::kUnguarded),
                           .serves_while_starting = route.has(api::kWhileStarting),
                           .is_anthropic = route.has(api::kAnthropic)});
  }
  const uint64_t programs = digest_bytes(stamp_programs(program_folder));
  for (const options::Settings& settings : models) {
    TRY(api::Service::check(settings));
    const std::vector<std::string>& names = settings.model.served_model_names;
    plan.models.push_back(
        {.name = names.empty() ? settings.model.model : names.front(),
         .settings = protocol::encode_own(settings),
         .engine_digest = digest_bytes(protocol::encode_own(essentials_of(settings)), programs),
         .hang_timeout = settings.recovery.hang_timeout,
         .recovery_timeout = settings.recovery.recovery_timeout,
         .shutdown_timeout = settings.recovery.shutdown_timeout});
    if (models.size() > 1 && !settings.memory.gpu_memory_utilization) {
      plan.models.back().device_share = equal_device_share(models);
    }
  }
  return plan;
}

Result<options::Settings> settings_of(const calls::Serve& order) {
  return protocol::decode_own<options::Settings>(order.settings);
}

}  // namespace relight::front
