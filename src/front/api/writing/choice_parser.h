#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "front/request/reply.h"
#include "front/text/parsers/reasoning.h"
#include "front/text/reply_parser.h"
#include "front/text/tokenizer.h"

namespace relight::api {

struct ToolUse {
  enum class Choice : uint8_t { kAuto, kNone, kRequired, kNamed };

  std::vector<text::Tool> tools;
  Choice choice = Choice::kAuto;
  std::string name;  // Of the named tool.
  bool parallel = true;
};

// How to read the text of one request's choices.
struct ParsingPlan {
  const text::Tokenizer* tokenizer = nullptr;
  text::ReplyPlan reply;
  bool is_named = false;  // Whether tool_choice named the tool.
  bool parallel = true;
  bool has_reasoning_parser = false;
  bool include_reasoning = true;
  bool needs_content = false;  // A reply that is all reasoning repeats it as content.
  int64_t earlier_calls = 0;   // In the conversation.

  // A template may open or close the reasoning itself, which shows only once it is rendered.
  void adapt_to(const engine::EncodedPrompt& prompt);

  // For the call at `index` in its reply.
  std::string new_call_id(std::string_view prefix, std::string_view name, int32_t index) const;
};

// Turns one choice's deltas into the pieces that the client asked to see.
class ChoiceParser {
 public:
  explicit ChoiceParser(const ParsingPlan& plan);

  text::ReplyPieces parse(const engine::Delta& delta);

  int32_t calls() const { return calls_; }
  int64_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  bool is_shown(const text::ReplyPiece& piece);
  void ensure_content(text::ReplyPieces& pieces, bool is_last);
  void count_reasoning(const std::vector<ScoredToken>& tokens);

  const ParsingPlan& plan_;
  std::unique_ptr<text::ReplyParser> parser_;
  int32_t calls_ = 0;
  bool hiding_calls_ = false;
  std::optional<std::string> lone_reasoning_;  // While the plan needs content and there is none.
  std::optional<text::ReasoningScanner> scanner_;
  int64_t scanned_tokens_ = 0;
  int64_t reasoning_tokens_ = 0;
};

}  // namespace relight::api
