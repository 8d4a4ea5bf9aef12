#include "edge/server/access_log.h"

#include <cmath>
#include <string_view>

#include "common/base/logging/log.h"
#include "common/base/logging/log_output.h"
#include "edge/http/request.h"
#include "edge/server/status.h"

namespace relight::http {
namespace {

constexpr size_t kLoggedMethodBytes = 16;
constexpr size_t kLoggedNameBytes = 200;

}  // namespace

void log_access(const Access& access, const json::object& work, bool as_json) {
  if (log::level() > log::Level::kInfo) return;
  const std::string method = access.method.substr(0, kLoggedMethodBytes);
  const std::string path = access.path.substr(0, kLoggedNameBytes);
  if (as_json) {
    json::object line{{"time", std::round(unix_now() * 1e3) / 1e3},
                      {"client", access.client},
                      {"method", method},
                      {"path", path},
                      {"status", access.status}};
    if (!access.tenant.empty()) line["tenant"] = access.tenant;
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
