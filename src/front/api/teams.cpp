#include "front/api/teams.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "front/api/journal.h"
#include "front/budget/budget.h"

namespace relight::api {
namespace {

std::optional<Response> refuse_past_rate(const Context& context, ErrorStyle style) {
  engine::Tenant& tenant = context.call.account->tenant();
  const Duration debt = tenant.time_in_debt(std::chrono::steady_clock::now());
  if (debt == Duration::zero()) return std::nullopt;
  ++tenant.totals.rate_limited;
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(debt).count();
  Response response =
      error_response(429,
                     fmt::format("The team {} has used its {} tokens a minute. Try again in {} s.",
                                 quote(tenant.name()), tenant.tokens_per_minute(), seconds),
                     style);
  response.headers.emplace_back("Retry-After", std::to_string(seconds));
  return response;
}

}  // namespace

Result<void> check_may_use(const Context& context, std::string_view model) {
  const engine::Tenant& tenant = context.call.account->tenant();
  if (tenant.may_use(model)) return {};
  const std::vector<std::string> names = context.engine.model().names;
  const auto is_listed = [&](const std::string& name) { return tenant.may_use(name); };
  if (std::ranges::count(names, model) > 0 && std::ranges::any_of(names, is_listed)) {
    return {};
  }
  return Error{.kind = ErrorKind::kNotFound,
               .message = fmt::format("The model {} does not exist for this key. /v1/models lists "
                                      "those that do.",
                                      quote(model)),
               .param = "model"};
}

std::optional<Response> enrol(const Context& context, engine::Request& request,
                              const Delivery& delivery) {
  request.account = context.call.account;
  request.rendering = {.as_json = true, .repeats_prompt = delivery.repeats_prompt};
  engine::Receipt& receipt = request.account->receipt;
  receipt.id = request.id;
  receipt.model = request.model.empty() ? context.engine.model().names.front() : request.model;
  if (const Journal* journal = Journal::current()) request.resumption = journal->resumption();
  if (request.resumption) return std::nullopt;
  if (const Result<void> allowed = check_may_use(context, receipt.model); !allowed) {
    return error_response(allowed.error(), delivery.errors);
  }
  return refuse_past_rate(context, delivery.errors);
}

}  // namespace relight::api
