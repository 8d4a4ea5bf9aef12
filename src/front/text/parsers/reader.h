#pragma once

// A reader follows one call from its first byte, and turns its arguments into JSON as they come.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "front/text/parsers/formats.h"
#include "front/text/parsers/scanning.h"
#include "front/text/reply_parser.h"

namespace relight::text {

class CallSink {
 public:
  // Until this, all that was read may yet be content.
  virtual void open(std::string_view name) = 0;
  virtual void add_arguments(std::string_view json_text) = 0;
  // Gives back the end of what was taken, to be read again before anything else.
  virtual void unread(std::string_view text) = 0;

 protected:
  ~CallSink() = default;
};

class Reader {
 public:
  virtual ~Reader() = default;

  virtual Step take(char c, CallSink& sink) = 0;
  // The reply ends here. With kMore, the reader has given text back and wants to go on reading it.
  virtual Step cut(CallSink& /*sink*/) { return Step::kLast; }
};

// How likely it is that a tagged value ends at some marker, the surest first.
enum class Doubt : uint8_t { kNone, kSlight, kSome, kMuch, kNoEnd };

// What the readers of one reply share.
struct ReadingContext {
  const Tool* find_tool(std::string_view name) const;

  const ReplyPlan& plan;
  const ToolFormat& format;
  std::vector<std::string_view> closers;
  // Rises once the rest of the reply is known to hold no surer end.
  Doubt tolerated = Doubt::kNone;
};

// From the spelling's `open`, or with `is_first` false from a later call in the same list.
std::unique_ptr<Reader> make_call_reader(ReadingContext& context, const Spelling& spelling,
                                         bool is_first);

// The readers that it hands over to. The first of them opens the call itself.
std::unique_ptr<Reader> make_json_call_reader(const ReadingContext& context, bool is_marked);
std::unique_ptr<Reader> make_json_reader();
std::unique_ptr<Reader> make_literal_reader(const LiteralArguments& notation);
std::unique_ptr<Reader> make_tagged_reader(ReadingContext& context, const TaggedArguments& notation,
                                           const Tool* tool);

}  // namespace relight::text
