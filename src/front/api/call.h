#pragma once

// One call to a route, with no tie to a transport.

#include <cstdint>
#include <memory>
#include <string>

#include "common/calls/response.h"

namespace relight::engine {
class Account;
}

namespace relight::api {

// The identity of a call's tenant: its key, or its key's team. 0 is a program that embeds the
// engine.
using KeyNumber = uint64_t;

struct Call {
  std::string body;
  std::string parameter;  // What the route's "{name}" matched.
  std::string query;      // What followed the path's "?".
  KeyNumber key = 0;
  std::shared_ptr<engine::Account> account;  // Of that tenant. Without one, the call is local.
  bool can_stream = true;

  // The headers X-Request-Id, X-Vllm-Priority and traceparent, or empty.
  std::string request_id;
  std::string priority;
  std::string traceparent;
};

}  // namespace relight::api
