#include "front/api/service.h"

#include <fmt/format.h>

#include <algorithm>

#include "front/api/ids.h"
#include "front/api/reading/fields.h"
#include "front/api/responses/background.h"
#include "front/api/routes.h"
#include "front/text/reply_format.h"

namespace relight::api {
namespace {

Result<Answer> dispatch(const Service& service, const Route& route, const Call& call) {
  engine::Engine& engine = service.engine();
  if (route.handler == nullptr)
    return make_error(ErrorKind::kNotFound, "Only a server has {}.", route.path);
  if (!route.has(kWhileStarting) && engine.health().state == engine::State::kStarting) {
    return make_error(ErrorKind::kUnavailable, "The server is starting.");
  }
  std::string_view text = call.body;
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  engine::Charge charge(call.account);
  json::object body;
  if (route.has(kReadsBody)) body = TRY(parse_body(text, charge));
  Fields fields(body, text);
  return route.handler(
      {engine, service.settings(), service.started_at(), service.responses(), call, fields});
}

}  // namespace

Result<void> Service::check(const options::Settings& settings) {
  const options::ChatSettings& chat = settings.chat;
  TRY(text::check_parser_names({chat.tool_call_parser, chat.reasoning_parser}));
  for (const auto& [effort, mapped] : chat.reasoning_effort_map) {
    if (mapped.is_string() && std::ranges::count(text::kEfforts, std::string_view(effort)) > 0)
      continue;
    return configuration_error("--reasoning-effort-map takes a string for any of {}, unlike {}.",
                               fmt::join(text::kEfforts, ", "), quote(effort));
  }
  return {};
}

Service::Service(engine::Engine& engine, const options::Settings& settings)
    : engine_(engine),
      settings_(settings),
      started_at_(unix_time()),
      responses_(std::make_unique<KeptResponses>(settings.reply)) {}

Service::~Service() = default;

Answer Service::answer(const Route& route, Call call) const {
  if (!call.account) call.account = engine_.budget().open(engine::Tenant::kLocal);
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
