#pragma once

// A reply with tool calls is content in which an opener, such as <tool_call>, hands over to a
// reader of the format's syntax.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "front/text/parsers/scanning.h"
#include "front/text/reply_parser.h"

namespace relight::text {

// Where a reader puts its calls. All but `close_arguments` account for the text read so far;
// whatever is not accounted for when the reader stops is content after all.
class CallSink {
 public:
  virtual void open(std::string_view name) = 0;
  virtual void add_arguments(std::string_view json_text) = 0;
  virtual void close_arguments(std::string_view json_text) = 0;  // With what the model left out.
  virtual void skip() = 0;                                       // It was only syntax.

 protected:
  ~CallSink() = default;
};

class CallReader {
 public:
  virtual ~CallReader() = default;

  virtual Step take(char c, CallSink& sink) = 0;
  virtual void cut(CallSink& /*sink*/) {}  // The reply ends here.
};

struct CallSyntax {
  std::vector<std::string_view> openers;
  std::function<std::unique_ptr<CallReader>(std::string_view opener)> make_reader;
  std::string_view closer;  // Dropped where it follows a call.
  bool only_at_start = false;
};

// Beside a call, content that is only whitespace is dropped.
std::unique_ptr<ReplyParser> make_calls_parser(CallSyntax syntax);

}  // namespace relight::text
