#include "front/api/service.h"

#include <algorithm>

#include "front/api/ids.h"
#include "front/api/limits.h"
#include "front/api/reading/fields.h"
#include "front/api/routes.h"
#include "front/text/reply_parser.h"

namespace relight::api {
namespace {

Result<json::object> parse_body(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (text.empty()) return invalid_request("", "The body is empty; it must be a JSON object.");
  // Each value but the first follows one of these, so this bounds the tree before it is built.
  const auto marks =
      std::ranges::count_if(text, [](char c) { return c == ',' || c == '[' || c == '{'; });
  if (marks > kMaxBodyValues) {
    return make_error(ErrorKind::kTooLarge, "The body passes the limit of {} JSON values.",
                      kMaxBodyValues);
  }
  json::value body = TRY(parse_json(text));
  if (!body.is_object()) return invalid_request("", "The body must be a JSON object.");
  return std::move(body.get_object());
}

Result<Answer> dispatch(const Service& service, const Route& route, const Call& call) {
  engine::Engine& engine = service.engine();
  if (!route.has(kWhileStarting) && engine.health().state == engine::State::kStarting) {
    return make_error(ErrorKind::kUnavailable, "The server is starting.");
  }
  json::object body;
  if (route.has(kReadsBody)) body = TRY(parse_body(call.body));
  Fields fields(body);
  return route.handler({engine, service.settings(), service.started_at(), call, fields});
}

}  // namespace

Result<void> Service::check(const options::Settings& settings) {
  const options::ChatSettings& chat = settings.chat;
  if (!chat.tool_call_parser.empty()) TRY(text::find_tool_format(chat.tool_call_parser));
  if (!chat.reasoning_parser.empty()) TRY(text::find_reasoning_format(chat.reasoning_parser));
  return {};
}

Service::Service(engine::Engine& engine, const options::Settings& settings)
    : engine_(engine), settings_(settings), started_at_(unix_time()) {}

Answer Service::answer(const Route& route, const Call& call) const {
  Result<Answer> answer = dispatch(*this, route, call);
  if (!answer) return error_response(answer.error(), route.errors());
  return *std::move(answer);
}

Answer Service::post(std::string_view path, std::string body) const {
  RouteMatch match = find_route("POST", path);
  if (match.route == nullptr) {
    return error_response(404, fmt::format("There is no route {} to post to.", quote(path)));
  }
  return answer(
      *match.route,
      {.body = std::move(body), .parameter = std::move(match.parameter), .can_stream = false});
}

Response wait(Answer answer) {
  if (auto* generation = std::get_if<Generation>(&answer)) return generation->wait();
  return std::get<Response>(std::move(answer));
}

}  // namespace relight::api
