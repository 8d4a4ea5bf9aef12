#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/calls/response.h"

namespace relight::http {

inline constexpr size_t kMaxHeadBytes = size_t{64} << 10;

struct Request {
  std::string method;
  std::string path;      // Decoded, and without the query.
  std::string query;     // As it came.
  api::Headers headers;  // The names are in lower case.
  std::string body;
  bool is_http_1_0 = false;
  bool keep_alive = false;

  // The first such header's value, or empty.
  std::string_view header(std::string_view lower_case_name) const;
};

// Reads one request from bytes as they arrive.
class RequestParser {
 public:
  explicit RequestParser(uint64_t max_body_bytes);
  ~RequestParser();

  // Removes from `input` what it can use, but pauses at the end of the head. It returns a refusal
  // if the bytes are not HTTP or pass a limit.
  std::optional<api::Response> feed(std::string& input);

  bool has_head() const;
  bool is_done() const;
  Request& request();

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

// Such as "Not Found".
std::string_view reason_phrase(int status);

}  // namespace relight::http
