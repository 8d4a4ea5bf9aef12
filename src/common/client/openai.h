#pragma once

// Talks to any OpenAI-compatible server.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/result.h"
#include "common/client/http.h"

namespace relight::client {

struct Endpoint {
  std::string url;  // What paths are appended to, such as "http://localhost:8000/v1".
  std::string api_key;
  std::vector<std::string> headers;  // For every request.

  Request get(std::string_view path) const;
  Request post(std::string_view path, const json::value& body) const;
};

// The body of a successful response, or else the server's own message.
Result<json::value> json_reply(const Result<Response>& response);

Result<std::string> first_model(Client& client, const Endpoint& endpoint);

// `on_chunk` gets each event of a streamed reply. `on_end` gets an error unless the stream began
// with 200, held no error and ended with [DONE].
void start_stream(Client& client, Request request, std::function<void(const json::value&)> on_chunk,
                  std::function<void(const Result<void>&)> on_end);

// The text at a JSON pointer such as "/choices/0/text", or empty.
std::string_view text_at(const json::value& value, std::string_view pointer);

}  // namespace relight::client
