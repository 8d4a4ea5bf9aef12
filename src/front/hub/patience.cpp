#include "front/hub/patience.h"

#include <algorithm>
#include <charconv>
#include <string>
#include <thread>

#include "common/base/logging/log.h"

namespace relight::hub {
namespace {

using namespace std::chrono_literals;

constexpr int kMostRetries = 5;
constexpr Duration kLongestOwnPause = 8s;
// The hub's limits are for windows of five minutes.
constexpr Duration kLongestAskedPause = 10min;

std::optional<int> count_at_start(std::string_view text) {
  int count = 0;
  const bool parsed = std::from_chars(text.begin(), text.end(), count).ec == std::errc();
  return parsed && count >= 0 ? std::optional(count) : std::nullopt;
}

// From `RateLimit: "api";r=0;t=55`, in which r is the requests left and t the seconds to wait.
std::optional<int> rate_limit_member(const client::Response& response, char name) {
  std::string header(response.header("ratelimit").value_or(""));
  std::erase(header, ' ');
  const size_t at = header.find(fmt::format(";{}=", name));
  return at == std::string::npos ? std::nullopt : count_at_start(header.substr(at + 3));
}

}  // namespace

bool is_busy(const client::Response& response) {
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

std::optional<Duration> pause_asked_by(const client::Response& response) {
  std::optional<int> seconds;
  if (rate_limit_member(response, 'r') == 0) seconds = rate_limit_member(response, 't');
  if (!seconds) seconds = count_at_start(response.header("retry-after").value_or(""));
  if (!seconds) return std::nullopt;
  return std::min<Duration>(std::chrono::seconds(*seconds) + 1s, kLongestAskedPause);
}

Result<void> Patience::wait_out(const Error& trouble, std::optional<Duration> asked,
                                const std::atomic<bool>& abandoned) {
  if (trouble.kind == ErrorKind::kConfiguration || failures_ == kMostRetries) return trouble;
  const Duration pause =
      asked.value_or(std::min<Duration>(1s * (1 << failures_), kLongestOwnPause));
  log::warning("{} Trying again in {:g} s ({} of {}).", trouble.message, to_seconds(pause),
               ++failures_, kMostRetries);
  for (const Time end = Time::clock::now() + pause; Time::clock::now() < end;) {
    if (abandoned) return trouble;
    std::this_thread::sleep_for(50ms);
  }
  return {};
}

}  // namespace relight::hub
