#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "front/api/call.h"

namespace relight::api {

// Whose clients will read the error.
enum class ErrorStyle : uint8_t { kOpenAi, kAnthropic };

Response error_response(const Error& error, ErrorStyle style = ErrorStyle::kOpenAi);

// For refusals that only HTTP knows, such as 405 and 431.
Response error_response(int status, std::string_view message,
                        ErrorStyle style = ErrorStyle::kOpenAi);

// A client's text in quotes, cut to a length that suits a message.
std::string quote(std::string_view text);

}  // namespace relight::api
