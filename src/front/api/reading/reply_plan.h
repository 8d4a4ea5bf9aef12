#pragma once

#include "front/api/reading/conversation.h"
#include "front/api/routes.h"
#include "front/api/writing/choice_parser.h"
#include "front/request/request.h"

namespace relight::api {

// Decides how the replies to a conversation are read, and gives the request the grammar and the
// reasoning that go with that. It takes the conversation's tools.
Result<ParsingPlan> plan_replies(const Context& context, Conversation& conversation,
                                 engine::Request& request);

}  // namespace relight::api
