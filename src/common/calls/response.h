#pragma once

// A response with no tie to a transport, and the errors that edge and front both give.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/result.h"

namespace relight::api {

using Headers = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::string_view kJsonType = "application/json";
inline constexpr std::string_view kTextType = "text/plain; charset=utf-8";
inline constexpr std::string_view kEventStreamType = "text/event-stream; charset=utf-8";

struct Response {
  int status = 200;
  std::string_view content_type = kJsonType;  // A literal.
  Headers headers;
  std::string body;
};

// Whose clients will read the error.
enum class ErrorStyle : uint8_t { kOpenAi, kAnthropic };

Response error_response(const Error& error, ErrorStyle style = ErrorStyle::kOpenAi);

// For refusals that only HTTP knows, such as 405 and 431.
Response error_response(int status, std::string_view message,
                        ErrorStyle style = ErrorStyle::kOpenAi);

// A client's text in quotes, cut to a length that suits a message.
std::string quote(std::string_view text);

}  // namespace relight::api
