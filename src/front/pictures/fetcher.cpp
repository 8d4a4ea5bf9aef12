#include "front/pictures/fetcher.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "common/base/text.h"
#include "front/pictures/pixels.h"

namespace relight::pictures {
namespace {

constexpr int kMostHops = 6;
constexpr size_t kLargestOtherBody = 1 << 20;  // Of a redirect or an error, which nobody reads.

bool redirects(int status) {
  return status == 301 || status == 302 || status == 303 || status == 307 || status == 308;
}

}  // namespace

Error too_many_bytes(const options::PictureSettings& settings) {
  return unusable("its file has more than {} bytes (--max-picture-bytes)",
                  settings.max_picture_bytes);
}

Result<std::string> Fetcher::fetch(const std::string& url, Meter meter) const {
  const Time deadline = std::chrono::steady_clock::now() + settings_.fetch_timeout;
  std::optional<client::Url> next = client::parse_web_url(url);
  if (!next) return unusable("its URL is not valid");
  for (int hop = 0; hop < kMostHops; ++hop) {
    client::Response response = TRY(get(*next, deadline, meter));
    if (response.ok()) return std::move(response.body);
    const auto location = response.header("location");
    if (!redirects(response.status) || !location || !settings_.follow_redirects) {
      return unusable("{} answered with status {}", next->host, response.status);
    }
    next = client::parse_web_url(std::string(*location), next->text);
    if (!next) return unusable("it redirects to something that is no http or https URL");
  }
  return unusable("it redirects more than {} times", kMostHops - 1);
}

Result<std::vector<std::string>> Fetcher::allowed_addresses(const client::Url& url) const {
  const std::vector<std::string>& named = settings_.allowed_media_domains;
  const bool is_named = std::ranges::any_of(named, [&](const std::string& host) {
    return lower_case(host) == url.host || lower_case(host) == '[' + url.host + ']';
  });
  if (!named.empty() && !is_named) {
    return unusable("{:.100} is not among --allowed-media-domains", url.host);
  }
  std::vector<std::string> addresses = network_.resolve(url.host);
  if (is_named && addresses.empty()) return unusable("{} has no address", url.host);
  // One answer for both, so that a client cannot learn which private names exist.
  if (!is_named && (addresses.empty() || !std::ranges::all_of(addresses, is_public_address))) {
    return unusable("{:.100} is not a public host, and --allowed-media-domains does not name it",
                    url.host);
  }
  return addresses;
}

Result<client::Response> Fetcher::get(const client::Url& url, Time deadline, Meter meter) const {
  const std::vector<std::string> addresses = TRY(allowed_addresses(url));
  std::string file;
  std::optional<Error> refusal;
  const auto take = [&](const client::Response& head, std::string_view piece) -> Result<void> {
    const int64_t promised =
        parse_whole<int64_t>(head.header("content-length").value_or("")).value_or(0);
    const bool fits =
        std::max(promised, std::ssize(file) + std::ssize(piece)) <= settings_.max_picture_bytes;
    const Result<void> taken = fits ? meter(std::ssize(piece)) : too_many_bytes(settings_);
    if (!taken) return *(refusal = taken.error());
    file += piece;
    return {};
  };
  for (const std::string& address : addresses) {
    const Duration left = deadline - std::chrono::steady_clock::now();
    if (left <= Duration::zero() || !file.empty()) break;
    client::Request request{.url = url.text, .timeout = left};
    request.only_endpoint = network_.route({address, url.port});
    request.largest_kept_body = kLargestOtherBody;
    Result<client::Response> response = client::Client().send(std::move(request), take);
    if (refusal) return *refusal;
    if (!response) continue;
    response->body = std::move(file);
    return response;
  }
  if (std::chrono::steady_clock::now() < deadline) {
    return unusable("it could not be fetched from {:.100}", url.host);
  }
  return unusable("{:.100} did not send it within {:g} s (VLLM_IMAGE_FETCH_TIMEOUT)", url.host,
                  to_seconds(settings_.fetch_timeout));
}

}  // namespace relight::pictures
