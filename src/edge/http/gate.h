#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "common/options/settings.h"
#include "edge/http/request.h"
#include "front/api/routes.h"

namespace relight::http {

// Decides from a request's head alone, so that a stranger's body is never read: the route under
// --root-path, the API key, and CORS.
class Gate {
 public:
  // Fails on an empty key, which is most likely a variable that was meant to hold one.
  static Result<void> check(const options::HttpSettings& settings);

  explicit Gate(options::HttpSettings settings);

  // The route to call, or the response if there is none to call.
  std::variant<api::RouteMatch, api::Response> admit(const Request& request) const;

  // The tenant whose key it carries, or everyone's if there are no keys; else 0.
  api::KeyNumber key_of(const Request& request) const;

  // What every response to this request carries.
  api::Headers response_headers(const Request& request) const;

 private:
  using Digest = std::array<uint8_t, 32>;

  std::string_view local_path(std::string_view path) const;
  api::KeyNumber number_of(std::string_view offered) const;
  api::Response answer_preflight(const Request& request) const;

  options::HttpSettings settings_;
  std::vector<std::pair<Digest, api::KeyNumber>> key_digests_;
};

}  // namespace relight::http
