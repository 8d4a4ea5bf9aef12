#pragma once

#include <memory>

#include "front/text/reply_parser.h"

namespace relight::text {

// For a plan whose reasoning format has `messages`: each message's header says what its body is.
std::unique_ptr<ReplyParser> make_messages_parser(const ReplyPlan& plan);

}  // namespace relight::text
