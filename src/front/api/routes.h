#pragma once

// The one table of routes, behind the server, batch mode and the OpenAPI document.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "common/calls/routes.h"
#include "front/api/errors.h"
#include "front/api/service.h"

namespace relight::api {

class Fields;

// What a handler is given.
struct Context {
  engine::Engine& engine;
  const options::Settings& settings;
  int64_t started_at;
  KeptResponses& responses;
  const Call& call;
  Fields& body;  // Empty unless the route has kReadsBody.
};

// A handler reads all its fields, and only then calls `body.check()` and acts. The OpenAPI document
// is made by running each against a body that records what is read, and fails the check.
using Handler = Result<Answer> (*)(const Context&);

enum RouteTrait : uint8_t {
  kReadsBody = 1,
  kUnguarded = 2,      // Needs no API key.
  kWhileStarting = 4,  // Is served before the model is ready.
  kSlow = 8,           // May block, so it must stay off an I/O thread.
  kAnthropic = 16,     // Its errors are in Anthropic's shape.
};

struct Route {
  std::string_view method;
  std::string_view path;  // One "{name}" may stand for any text, slashes included.
  Handler handler;        // Null if the edge answers it, for all models at once.
  int traits;
  std::string_view summary;

  bool has(RouteTrait trait) const { return (traits & trait) != 0; }
  ErrorStyle errors() const {
    return has(kAnthropic) ? ErrorStyle::kAnthropic : ErrorStyle::kOpenAi;
  }
};

std::span<const Route> routes();

using RouteMatch = calls::Match<Route>;

RouteMatch find_route(std::string_view method, std::string_view path);

}  // namespace relight::api
