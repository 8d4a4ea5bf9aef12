#include "common/client/openai.h"

#include <memory>

#include "common/client/event_stream.h"

namespace relight::client {
namespace {

constexpr size_t kLongestQuote = 300;

// OpenAI's shape, vLLM's older flat one, or whatever a proxy sent.
std::string message_in(std::string_view body) {
  if (const Result<json::value> parsed = parse_json(body)) {
    for (const std::string_view pointer : {"/error/message", "/error", "/message"}) {
      if (const std::string_view text = text_at(*parsed, pointer); !text.empty())
        return std::string(text);
    }
  }
  return std::string(body.substr(0, kLongestQuote));
}

Result<void> check_status(const Result<Response>& response) {
  if (!response) return response.error();
  if (response->ok()) return {};
  const bool bad_request = response->status == 400;
  return make_error(bad_request ? ErrorKind::kInvalidRequest : ErrorKind::kUnavailable,
                    "The server answered {}: {}", response->status, message_in(response->body));
}

struct OpenStream {
  std::function<void(const json::value&)> on_chunk;
  EventStream events;
  bool done = false;

  Result<void> on_event(std::string_view data) {
    if (data == "[DONE]") {
      done = true;
      return {};
    }
    const Result<json::value> chunk = parse_json(data);
    if (!chunk || !chunk->is_object() || chunk->get_object().contains("error")) {
      return make_error(ErrorKind::kUnavailable, "The stream failed: {}", message_in(data));
    }
    on_chunk(*chunk);
    return {};
  }
};

}  // namespace

Request Endpoint::get(std::string_view path) const {
  Request request{.url = url.substr(0, url.find_last_not_of('/') + 1).append(path),
                  .headers = headers};
  if (!api_key.empty()) request.headers.push_back("Authorization: Bearer " + api_key);
  return request;
}

Request Endpoint::post(std::string_view path, const json::value& body) const {
  Request request = get(path);
  request.method = Method::kPost;
  request.headers.emplace_back("Content-Type: application/json");
  request.body = to_json(body);
  return request;
}

Result<json::value> json_reply(const Result<Response>& response) {
  TRY(check_status(response));
  Result<json::value> body = parse_json(response->body);
  if (!body) return make_error(ErrorKind::kUnavailable, "The server's reply is not JSON.");
  return body;
}

Result<std::string> first_model(Client& client, const Endpoint& endpoint) {
  const json::value models = TRY(json_reply(client.send(endpoint.get("/models"))));
  const std::string_view name = text_at(models, "/data/0/id");
  if (name.empty()) return make_error(ErrorKind::kNotFound, "{} lists no model.", endpoint.url);
  return std::string(name);
}

void start_stream(Client& client, Request request, std::function<void(const json::value&)> on_chunk,
                  std::function<void(const Result<void>&)> on_end) {
  const auto stream = std::make_shared<OpenStream>();
  stream->on_chunk = std::move(on_chunk);
  client.start(
      std::move(request),
      [stream](const Response&, std::string_view piece) {
        return stream->events.feed(piece,
                                   [&](std::string_view data) { return stream->on_event(data); });
      },
      [stream, on_end = std::move(on_end)](const Result<Response>& response) {
        Result<void> outcome = check_status(response);
        if (outcome && !stream->done)
          outcome = make_error(ErrorKind::kUnavailable, "The stream ended early.");
        on_end(outcome);
      });
}

std::string_view text_at(const json::value& value, std::string_view pointer) {
  boost::system::error_code absent;
  const json::value* found = value.find_pointer(pointer, absent);
  return found != nullptr && found->is_string() ? std::string_view(found->get_string()) : "";
}

}  // namespace relight::client
