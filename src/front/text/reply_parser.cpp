#include "front/text/reply_parser.h"

#include <utility>

#include "front/text/parsers/calls.h"
#include "front/text/parsers/messages.h"
#include "front/text/parsers/reasoning.h"

namespace relight::text {
namespace {

std::unique_ptr<ReplyParser> make_answer_parser(const ReplyPlan& plan) {
  if (plan.calls == nullptr) return make_content_parser();
  if (plan.calls == &bare_arguments_format()) return make_arguments_parser(plan.tools.at(0).name);
  return make_calls_parser(plan);
}

}  // namespace

std::unique_ptr<ReplyParser> make_reply_parser(const ReplyPlan& plan) {
  if (plan.messages() != nullptr) return make_messages_parser(plan);
  std::unique_ptr<ReplyParser> answer = make_answer_parser(plan);
  if (!plan.reasoning) return answer;
  return make_reasoning_parser(*plan.reasoning, std::move(answer));
}

}  // namespace relight::text
