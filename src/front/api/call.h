#pragma once

// One call to a route and its response, with no tie to a transport.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace relight::api {

using Headers = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::string_view kJsonType = "application/json";
inline constexpr std::string_view kTextType = "text/plain; charset=utf-8";
inline constexpr std::string_view kEventStreamType = "text/event-stream; charset=utf-8";

// Which of the server's API keys a call came with, counted from 1. 0 is none.
using KeyNumber = int32_t;

struct Call {
  std::string body;
  std::string parameter;  // What the route's "{name}" matched.
  std::string query;      // What followed the path's "?".
  KeyNumber key = 0;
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
