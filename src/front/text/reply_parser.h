#pragma once

// Splits a model's reply into reasoning, content and tool calls, as its text arrives.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "front/text/parsers/formats.h"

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
// cut short keeps the arguments that it has.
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

// What a grammar from grammars/replies.h lets the reply be, after its reasoning. Under one, a
// parser guesses nothing: it reads what the grammar meant.
enum class Guidance : uint8_t {
  kNone,
  kTextThenCalls,  // Either may be absent.
  kCallsOrAnswer,  // Calls alone, or an answer that has a constraint of its own.
};

// What one request's replies may hold.
struct ReplyPlan {
  const ToolFormat* calls = nullptr;  // Null if nothing is a call.
  std::vector<Tool> tools;
  std::optional<ReasoningFormat> reasoning;
  Guidance guidance = Guidance::kNone;

  const MessageFormat* messages() const { return reasoning ? reasoning->messages : nullptr; }
};

// `plan` must outlive it.
std::unique_ptr<ReplyParser> make_reply_parser(const ReplyPlan& plan);

}  // namespace relight::text
