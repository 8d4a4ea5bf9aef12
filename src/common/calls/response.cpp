#include "common/calls/response.h"

#include "common/base/json.h"

namespace relight::api {
namespace {

int status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalidRequest:
    case ErrorKind::kRequestCrashesWorker:
    case ErrorKind::kConfiguration:  // An adapter that a client asked to load.
      return 400;
    case ErrorKind::kUnauthorized:
      return 401;
    case ErrorKind::kNotFound:
      return 404;
    case ErrorKind::kTooLarge:
      return 413;
    case ErrorKind::kOverloaded:
    case ErrorKind::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

std::string_view type_of(int status, ErrorStyle style) {
  const bool openai = style == ErrorStyle::kOpenAi;
  switch (status) {
    case 401:
      return openai ? "AuthenticationError" : "authentication_error";
    case 404:
      return openai ? "NotFoundError" : "not_found_error";
    case 413:
      return openai ? "RequestTooLargeError" : "request_too_large";
    case 429:
      return openai ? "RateLimitError" : "rate_limit_error";
    case 500:
      return openai ? "InternalServerError" : "api_error";
    case 503:
      return openai ? "ServiceUnavailableError" : "overloaded_error";
    default:
      return openai ? "BadRequestError" : "invalid_request_error";
  }
}

Response respond(int status, std::string_view type, std::string_view message,
                 std::string_view param, ErrorStyle style) {
  json::object error{{"message", message}, {"type", type}};
  json::object body;
  if (style == ErrorStyle::kOpenAi) {
    error["param"] = param.empty() ? json::value() : json::value(param);
    error["code"] = status;
  } else {
    body["type"] = "error";
  }
  body["error"] = std::move(error);
  Response response{.status = status, .body = to_json(body)};
  if (status == 503) response.headers.emplace_back("Retry-After", "1");
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

}  // namespace

Response error_response(const Error& error, ErrorStyle style) {
  const int status = status_of(error.kind);
  const std::string_view type = error.kind == ErrorKind::kRequestCrashesWorker
                                    ? "request_crashes_worker"
                                    : type_of(status, style);
  return respond(status, type, error.message, error.param, style);
}

Response error_response(int status, std::string_view message, ErrorStyle style) {
  return respond(status, type_of(status, style), message, "", style);
}

std::string quote(std::string_view text) {
  constexpr size_t kMaxBytes = 120;
  return fmt::format("'{}{}'", text.substr(0, kMaxBytes), text.size() > kMaxBytes ? "..." : "");
}

}  // namespace relight::api
