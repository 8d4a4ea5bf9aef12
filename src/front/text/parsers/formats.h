#pragma once

// How each family of models writes its calls and its reasoning, as data. The readers in this folder
// and the grammars in ../grammars are both derived from it.

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>

namespace relight::text {

// The arguments are a JSON object.
struct JsonArguments {};
// The whole call is a JSON object, whose members may be read in any order.
struct JsonCall {};

// Each value is bare text between markers, and the tool's schema says what type it has.
struct TaggedArguments {
  std::string_view before_key;
  std::string_view before_value;
  std::string_view after_value;
};

// The arguments are like JSON's or Python's, but their keys are bare.
struct LiteralArguments {
  std::string_view brackets;
  std::string_view assign;
  std::string_view quote;  // Around text that has no escapes. Without one, strings are Python's.
  bool sorts_keys = false;
};

using Notation = std::variant<JsonArguments, JsonCall, TaggedArguments, LiteralArguments>;

// One way to write calls: `open`, each `call` with `separator` between them, then `close`. A
// grammar writes the blanks as they stand here, and a reader takes any or none.
struct Spelling {
  std::string_view open;
  std::string_view call;  // With the holes $NAME, $ID and $ARGUMENTS.
  std::string_view separator;
  std::string_view close;
  Notation notation;
  // Where no marker announces the calls, a pattern for how they begin.
  std::string_view unmarked;
  bool is_rare = false;  // The model may choose it, but is never made to.
};

// For models whose reply is a series of messages, each with a header that says whom it is for.
struct MessageFormat {
  std::string_view body;  // Ends a header.
  std::string_view next;  // From the end of one message to the header of another.
  std::span<const std::string_view> ends;
  std::span<const std::string_view> header_starts;
  std::string_view last_token;  // Ends a turn, even if the model's files do not say so.

  // Headers.
  std::string_view reasoning;
  std::string_view aside;  // Of text for the user that comes before calls.
  std::span<const std::string_view> answers;
  std::span<const std::string_view> calls;  // With $NAME.
};

// What the family's templates need of a call's id.
enum class CallIds : uint8_t { kAny, kNineCharacters, kNumbered };

struct ToolFormat {
  std::string_view names;  // Values of --tool-call-parser, with spaces between.
  std::span<const Spelling> spellings;
  // With no flag, a model gets this format only if its tokenizer has `token`. A chat template asks
  // for it by holding both `token` and `sign`.
  std::string_view token;
  std::string_view sign;
  CallIds ids = CallIds::kAny;
  const MessageFormat* messages = nullptr;  // Then `spellings` are those of a message's body.
};

// Whether a reply begins with reasoning.
enum class Opening : uint8_t {
  kNever,
  kIfMarked,  // Only if it begins with the start marker.
  kPresumed,  // It does, with that marker or without.
  kAlready,   // The prompt has begun it.
};

// What the template's `enable_thinking`, or `thinking`, does.
enum class Switch : uint8_t { kNone, kOnByDefault, kOffByDefault };

struct ReasoningFormat {
  std::string_view names;  // Values of --reasoning-parser.
  std::string_view start = "<think>";
  std::string_view end = "</think>";
  std::string_view label;         // Dropped where it follows `start`.
  std::string_view other_start;   // Read, but never forced.
  std::string_view other_end;     // Likewise.
  std::string_view implicit_end;  // This ends it too, and is kept for what follows.
  Opening opening = Opening::kPresumed;
  Switch thinking = Switch::kNone;
  bool trims_end = false;     // Its template writes blanks before `end`.
  bool trims_answer = false;  // And newlines after it.
  bool stays_in_content = false;
  std::string_view token = "<think>";  // As those of a ToolFormat.
  std::string_view sign;
  const MessageFormat* messages = nullptr;

  // A prompt that opens or closes the reasoning overrules `opening`.
  Opening opening_after(std::string_view prompt) const;
};

// A template is matched against them in this order.
std::span<const ToolFormat> tool_formats();
std::span<const ReasoningFormat> reasoning_formats();

// For forced calls of a model that has no format: a JSON list of calls, or one tool's arguments.
const ToolFormat& call_list_format();
const ToolFormat& bare_arguments_format();

}  // namespace relight::text
