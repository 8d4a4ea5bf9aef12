// The input is the size of each read, and then what a client sends.

#include <algorithm>

#include "common/base/check.h"
#include "edge/http/gate.h"

namespace relight::http {
namespace {

void fuzz(std::string_view bytes, size_t read_size) {
  static const Gate gate({.api_keys = {"key"},
                          .root_path = "/root",
                          .allowed_origins = {"*"},
                          .allow_credentials = true,
                          .enable_request_id_headers = true},
                         {{.method = "POST", .path = "/v1/completions", .reads_body = true},
                          {.method = "GET", .path = "/v1/models/{id}"},
                          {.method = "GET", .path = "/health", .is_unguarded = true}});
  RequestParser parser(/*max_body_bytes=*/1000);
  std::string input;
  while (!parser.is_done() && !bytes.empty()) {
    input += bytes.substr(0, read_size);
    bytes.remove_prefix(std::min(read_size, bytes.size()));
    if (parser.feed(input)) break;
  }
  RELIGHT_CHECK(parser.request().body.size() <= 1000);

  // Nothing that is repeated to the client may start a header of its own.
  api::Headers headers = gate.response_headers(parser.request());
  const auto verdict = gate.admit(parser.request());
  if (const auto* response = std::get_if<api::Response>(&verdict)) {
    headers.insert(headers.end(), response->headers.begin(), response->headers.end());
  }
  for (const auto& [name, value] : headers)
    RELIGHT_CHECK(value.find_first_of("\r\n") == value.npos);
}

}  // namespace
}  // namespace relight::http

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > 0)
    relight::http::fuzz({reinterpret_cast<const char*>(data) + 1, size - 1}, data[0] + 1);
  return 0;
}
