#pragma once

// One call to a route and its response, with no tie to a transport.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace relight::engine {
class Account;
}

namespace relight::api {

using Headers = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::string_view kJsonType = "application/json";
inline constexpr std::string_view kTextType = "text/plain; charset=utf-8";
inline constexpr std::string_view kEventStreamType = "text/event-stream; charset=utf-8";

// The id of a call's tenant: its key, or its key's team. 0 is a program that embeds the engine.
using KeyNumber = int32_t;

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

struct Response {
  int status = 200;
  std::string_view content_type = kJsonType;  // A literal.
  Headers headers;
  std::string body;
};

}  // namespace relight::api
