#pragma once

#include <memory>
#include <string>

#include "front/text/reply_parser.h"

namespace relight::text {

class AnswerParser : public ReplyParser {
 public:
  // Whether the text so far may have stopped inside an argument.
  virtual bool is_in_argument() const = 0;
};

// Finds the calls of `plan.calls` in content. Beside a call, content that is only blank is dropped.
std::unique_ptr<AnswerParser> make_calls_parser(const ReplyPlan& plan);

// The whole text is the arguments of this call.
std::unique_ptr<AnswerParser> make_arguments_parser(std::string name);

std::unique_ptr<AnswerParser> make_content_parser();

}  // namespace relight::text
