#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "common/calls/messages.h"
#include "common/calls/routes.h"
#include "common/options/settings.h"
#include "edge/http/request.h"

namespace relight::http {

using RouteMatch = calls::Match<calls::Route>;

// Decides from a request's head alone, so that a stranger's body is never read: the route under
// --root-path, the API key, and CORS.
class Gate {
 public:
  // Fails on an empty key, which is most likely a variable that was meant to hold one.
  static Result<void> check(const options::HttpSettings& settings);

  Gate(options::HttpSettings settings, std::vector<calls::Route> routes);

  // The route to call, or the response if there is none to call.
  std::variant<RouteMatch, api::Response> admit(const Request& request) const;

  // The tenant whose key it carries, or everyone's if there are no keys; else 0. Tenants count from
  // 1, in the order of options::all_teams.
  size_t key_of(const Request& request) const;

  // What every response to this request carries.
  api::Headers response_headers(const Request& request) const;

 private:
  using Digest = std::array<uint8_t, 32>;

  std::string_view local_path(std::string_view path) const;
  size_t number_of(std::string_view offered) const;
  api::Response answer_preflight(const Request& request) const;

  options::HttpSettings settings_;
  std::vector<calls::Route> routes_;
  std::vector<std::pair<Digest, size_t>> key_digests_;
};

}  // namespace relight::http
