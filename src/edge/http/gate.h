#pragma once

#include <array>
#include <cstdint>
#include <string>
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
  explicit Gate(options::HttpSettings settings);

  // The route to call, or the response if there is none to call.
  std::variant<api::RouteMatch, api::Response> admit(const Request& request) const;

  api::KeyNumber key_of(const Request& request) const;

  // What every response to this request carries.
  api::Headers response_headers(const Request& request) const;

 private:
  using Digest = std::array<uint8_t, 32>;

  std::string_view local_path(std::string_view path) const;
  api::KeyNumber number_of(std::string_view offered) const;
  api::Response answer_preflight(const Request& request) const;

  options::HttpSettings settings_;
  std::vector<Digest> key_digests_;
};

}  // namespace relight::http
