// GET /v1/responses/{id} and POST /v1/responses/{id}/cancel

#include <limits>

#include "common/base/text.h"
#include "front/api/handlers.h"
#include "front/api/reading/fields.h"
#include "front/api/responses/background.h"

namespace relight::api {
namespace {

Result<Answer> stored_body(const Context& context) {
  Response response;
  const auto copy = [&](const StoredResponse& stored) { response.body = stored.body; };
  TRY(context.responses.store.read(context.call.key, context.call.parameter, copy));
  return response;
}

}  // namespace

Result<Answer> retrieve_response(const Context& context) {
  json::object parameters;
  for (const char* name : {"stream", "starting_after"}) {
    if (const auto value = query_parameter(context.call.query, name)) parameters[name] = *value;
  }
  Fields query(parameters);
  const bool streamed = query.get("stream", false);
  const auto after = query.get<int64_t>("starting_after", -1);
  if (after < -1 || after > std::numeric_limits<int32_t>::max()) {
    query.fail("starting_after", "must be the sequence_number of an event");
  }
  TRY(query.check());

  if (!streamed) return stored_body(context);
  return TRY(context.responses.background.follow(context.call.key, context.call.parameter, after));
}

Result<Answer> cancel_response(const Context& context) {
  TRY(context.responses.background.cancel(context.call.key, context.call.parameter));
  return stored_body(context);
}

}  // namespace relight::api
