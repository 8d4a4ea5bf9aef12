#include "edge/http/gate.h"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/ipc/handshake.h"
#include "common/options/teams.h"

namespace relight::http {
namespace {

std::array<uint8_t, SHA256_DIGEST_LENGTH> digest_of(std::string_view text) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(), digest.data());
  return digest;
}

std::string_view trim_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

bool allows(const std::vector<std::string>& allowed, std::string_view item) {
  return std::ranges::any_of(allowed, [wanted = lower_case(item)](const std::string& entry) {
    return entry == "*" || lower_case(entry) == wanted;
  });
}

bool allows_headers(const std::vector<std::string>& allowed, std::string_view list) {
  static const std::vector<std::string> kAlways = {"accept", "accept-language", "content-language",
                                                   "content-type"};
  while (!list.empty()) {
    const size_t comma = std::min(list.find(','), list.size());
    const std::string_view name = trim_spaces(list.substr(0, comma));
    if (!allows(allowed, name) && !allows(kAlways, name)) return false;
    list.remove_prefix(std::min(comma + 1, list.size()));
  }
  return true;
}

std::optional<api::Response> refuse_body(const Request& request, api::ErrorStyle style) {
  const std::string encoding = lower_case(request.header("content-encoding"));
  if (!encoding.empty() && encoding != "identity") {
    return api::error_response(415, "Send the body uncompressed, with no Content-Encoding.", style);
  }
  // Any web page can make a browser post a form or plain text here, with no CORS check.
  if (!request.header("origin").empty() &&
      !lower_case(request.header("content-type")).starts_with(api::kJsonType)) {
    return api::error_response(415, "A browser must send Content-Type: application/json.", style);
  }
  return std::nullopt;
}

api::Response refuse_path(const Request& request, const RouteMatch& match) {
  if (match.other_methods.empty()) {
    return api::error_response(404, fmt::format("There is no route {}. /openapi.json lists them.",
                                                api::quote(request.path)));
  }
  api::Response response = api::error_response(
      405, fmt::format("{} takes only {}.", api::quote(request.path), match.other_methods));
  response.headers.emplace_back("Allow", match.other_methods);
  return response;
}

}  // namespace

Result<void> Gate::check(const options::HttpSettings& settings) {
  const auto is_blank = [](const std::string& key) { return trim_spaces(key).empty(); };
  if (std::ranges::none_of(settings.api_keys, is_blank)) return {};
  return configuration_error(
      "An API key is empty, as if from an unset variable. Give one, or to ask for no key, remove "
      "--api-key, 'api-key' in the config file and VLLM_API_KEY.");
}

Gate::Gate(options::HttpSettings settings, std::vector<calls::Route> routes)
    : settings_(std::move(settings)), routes_(std::move(routes)) {
  size_t tenant = 0;
  for (const options::Team& team : options::all_teams(settings_)) {
    ++tenant;
    for (const std::string& key : team.keys) key_digests_.emplace_back(digest_of(key), tenant);
  }
  std::string& root = settings_.root_path;
  root.erase(root.find_last_not_of('/') + 1);
  if (!root.empty() && !root.starts_with('/')) root.insert(0, "/");
}

std::variant<RouteMatch, api::Response> Gate::admit(const Request& request) const {
  if (request.method == "OPTIONS" && !request.header("access-control-request-method").empty()) {
    return answer_preflight(request);
  }
  const std::string_view method =
      request.method == "HEAD" ? std::string_view("GET") : request.method;
  // A proxy may or may not have taken the root off, and probes never have it.
  RouteMatch match = calls::find_route<calls::Route>(routes_, method, local_path(request.path));
  if (match.route == nullptr && match.other_methods.empty()) {
    match = calls::find_route<calls::Route>(routes_, method, request.path);
  }
  const calls::Route* route = match.route;
  const api::ErrorStyle style = route != nullptr ? route->errors() : api::ErrorStyle::kOpenAi;
  if ((route == nullptr || !route->is_unguarded) && key_of(request) == 0) {
    return api::error_response(
        401, "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.", style);
  }
  if (route == nullptr) return refuse_path(request, match);
  if (route->reads_body) {
    if (auto refusal = refuse_body(request, style)) return std::move(*refusal);
  }
  return match;
}

api::Headers Gate::response_headers(const Request& request) const {
  api::Headers headers;
  if (settings_.enable_request_id_headers) {
    const std::string_view id = request.header("x-request-id");
    headers.emplace_back("X-Request-Id", id.empty() ? ipc::random_token() : std::string(id));
  }
  if (!settings_.allowed_origins.empty()) headers.emplace_back("Vary", "Origin");
  const std::string_view origin = request.header("origin");
  if (origin.empty() || !allows(settings_.allowed_origins, origin)) return headers;
  const bool anyone = allows(settings_.allowed_origins, "*") && !settings_.allow_credentials;
  headers.emplace_back("Access-Control-Allow-Origin", anyone ? "*" : origin);
  headers.emplace_back("Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
  if (settings_.allow_credentials) headers.emplace_back("Access-Control-Allow-Credentials", "true");
  return headers;
}

std::string_view Gate::local_path(std::string_view path) const {
  if (path.starts_with(settings_.root_path)) path.remove_prefix(settings_.root_path.size());
  if (path.ends_with('/')) path.remove_suffix(1);
  return path.empty() ? "/" : path;
}

size_t Gate::key_of(const Request& request) const {
  if (key_digests_.empty()) return 1;
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view authorization = request.header("authorization");
  const bool bearer = lower_case(authorization.substr(0, kScheme.size())) == kScheme;
  const size_t key = bearer ? number_of(trim_spaces(authorization.substr(kScheme.size()))) : 0;
  return key != 0 ? key : number_of(request.header("x-api-key"));
}

// Digests are compared, and all of them, so the time tells nothing of a key or its length.
size_t Gate::number_of(std::string_view offered) const {
  const Digest digest = digest_of(offered);
  size_t found = 0;
  for (const auto& [key, tenant] : key_digests_) {
    if (CRYPTO_memcmp(key.data(), digest.data(), digest.size()) == 0) found = tenant;
  }
  return offered.empty() ? 0 : found;
}

api::Response Gate::answer_preflight(const Request& request) const {
  const std::string_view method = request.header("access-control-request-method");
  const std::string_view headers = request.header("access-control-request-headers");
  if (!allows(settings_.allowed_origins, request.header("origin"))) {
    return api::error_response(400, "This origin is not among --allowed-origins.");
  }
  if (!allows(settings_.allowed_methods, method)) {
    return api::error_response(400, "This method is not among --allowed-methods.");
  }
  if (!allows_headers(settings_.allowed_headers, headers)) {
    return api::error_response(400, "One of these headers is not among --allowed-headers.");
  }
  api::Response response{.content_type = api::kTextType, .body = "OK"};
  response.headers.emplace_back("Access-Control-Allow-Methods", method);
  if (!headers.empty()) response.headers.emplace_back("Access-Control-Allow-Headers", headers);
  response.headers.emplace_back("Access-Control-Max-Age", "600");
  return response;
}

}  // namespace relight::http
