#pragma once

// Splits a model's reply into reasoning, content and tool calls, as its text arrives.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/result.h"
#include "front/text/constraint.h"

namespace relight::text {

struct ReplyPiece {
  enum class Kind : uint8_t {
    kReasoning,
    kContent,
    kCallName,       // Opens the next call, with its whole name.
    kCallArguments,  // More JSON text for the call opened last. No other piece comes between them.
  };

  Kind kind = Kind::kContent;
  std::string text;  // Whole characters, and never empty.

  bool operator==(const ReplyPiece&) const = default;
};

using ReplyPieces = std::vector<ReplyPiece>;

// One choice's parser. However the reply is split, its pieces join to the same parse, in linear
// time. What looks like a call and proves not to be one comes out as content, and a call that is
// cut short keeps the arguments that it has: no text is lost.
class ReplyParser {
 public:
  virtual ~ReplyParser() = default;

  // Both append to `out`, extending its last piece where that is of the same kind.
  virtual void feed(std::string_view text, ReplyPieces& out) = 0;
  virtual void finish(ReplyPieces& out) = 0;
};

struct Tool {
  std::string name;
  json::value parameters;  // A JSON Schema, or null for a tool that gave none.
  bool strict = false;     // Its calls must obey the schema.
};

// How a family of models writes tool calls: a value of --tool-call-parser.
struct ToolFormat {
  std::string_view name;
  bool needs_special_tokens = false;  // Detokenize with skip_special_tokens off.
  bool short_call_ids = false;        // Its templates insist on ids of nine letters and digits.
  std::unique_ptr<ReplyParser> (*make_parser)(const std::vector<Tool>& tools) = nullptr;
};

// How one writes its reasoning: a value of --reasoning-parser.
struct ReasoningFormat {
  std::string_view name;
  std::string_view start;
  std::string_view end;
  std::string_view implicit_end;  // If not empty, this ends it too, and is kept for what follows.
  bool can_be_disabled = false;   // By the template's `enable_thinking`: then use no parser.

  // Whether the prompt has already ended the reasoning, so that the reply holds none.
  bool is_closed_by(std::string_view prompt) const;
};

// An unknown name is a configuration error that lists the known ones.
Result<const ToolFormat*> find_tool_format(std::string_view name);
Result<const ReasoningFormat*> find_reasoning_format(std::string_view name);

// Everything is content.
std::unique_ptr<ReplyParser> make_content_parser();
// Takes the reasoning off the front, and hands what follows to `rest`.
std::unique_ptr<ReplyParser> make_reasoning_parser(const ReasoningFormat& format,
                                                   std::unique_ptr<ReplyParser> rest);

// Forced calls are held to their tools' schemas by a constraint, whatever the model's own format,
// and each constraint has its parser. Errors, here and from compiling, name "tools".

// tool_choice "required": one call, or with `parallel` one or more.
Result<Constraint> required_calls_constraint(const std::vector<Tool>& tools, bool parallel);
std::unique_ptr<ReplyParser> make_required_calls_parser();

// A named tool_choice: the reply is that tool's arguments.
Result<Constraint> named_call_constraint(const Tool& tool);
std::unique_ptr<ReplyParser> make_named_call_parser(std::string name);

}  // namespace relight::text
