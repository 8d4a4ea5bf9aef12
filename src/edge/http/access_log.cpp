#include "edge/http/access_log.h"

#include <chrono>
#include <cmath>
#include <optional>
#include <string_view>

#include "common/base/json.h"
#include "common/base/logging/log.h"
#include "common/base/logging/log_output.h"
#include "edge/http/request.h"

namespace relight::http {
namespace {

constexpr size_t kLoggedMethodBytes = 16;
constexpr size_t kLoggedNameBytes = 200;

json::value to_milliseconds(std::optional<Duration> time) {
  if (!time) return nullptr;
  return std::round(to_seconds(*time) * 1e4) / 10;
}

// Nothing unless the request asked for the model's work.
json::object describe_work(const engine::Account* account) {
  if (account == nullptr || account->receipt.id.empty()) return {};
  const engine::Receipt& receipt = account->receipt;
  return {{"id", receipt.id},
          {"tenant", account->tenant().name()},
          {"model", receipt.model.substr(0, kLoggedNameBytes)},
          {"outcome", receipt.outcome},
          {"prompt_tokens", receipt.prompt_tokens},
          {"cached_tokens", receipt.cached_tokens},
          {"generated_tokens", receipt.generated_tokens},
          {"queued_ms", to_milliseconds(receipt.queued)},
          {"first_token_ms", to_milliseconds(receipt.first_token)},
          {"faults_survived", receipt.faults_survived}};
}

}  // namespace

void log_access(const Access& access, const engine::Account* account, bool as_json) {
  if (log::level() > log::Level::kInfo) return;
  const std::string method = access.method.substr(0, kLoggedMethodBytes);
  const std::string path = access.path.substr(0, kLoggedNameBytes);
  const json::object work = describe_work(account);
  if (as_json) {
    const double now = to_seconds(std::chrono::system_clock::now().time_since_epoch());
    json::object line{{"time", std::round(now * 1e3) / 1e3},
                      {"client", access.client},
                      {"method", method},
                      {"path", path},
                      {"status", access.status}};
    // A probe with no key has no tenant.
    if (account != nullptr && account->tenant().id() != engine::Tenant::kLocal)
      line["tenant"] = account->tenant().name();
    line.insert(work.begin(), work.end());
    return log::output(to_json(line) + "\n");
  }

  std::string details;
  for (const auto& field : work) {
    details += fmt::format(" {}={}", std::string_view(field.key()), to_json(field.value()));
  }
  log::info(R"({} - "{} {} HTTP/1.{}" {} {}{})", access.client, method, path,
            access.is_http_1_0 ? 0 : 1, access.status,
            access.status == kClientHungUp ? "Client Closed Request" : reason_phrase(access.status),
            details);
}

}  // namespace relight::http
