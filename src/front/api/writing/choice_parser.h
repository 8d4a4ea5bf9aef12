#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "front/request/reply.h"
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
  ToolUse tools;
  const text::ToolFormat* tool_format = nullptr;
  std::optional<text::ReasoningFormat> reasoning_format;  // None if the reply has no reasoning.
  bool include_reasoning = true;

  // A template may close the reasoning itself, which shows only once it is rendered.
  void adapt_to(const engine::EncodedPrompt& prompt);

  std::string new_call_id(std::string_view prefix) const;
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
  void count_reasoning(const std::vector<ScoredToken>& tokens);

  const ParsingPlan& plan_;
  std::unique_ptr<text::ReplyParser> parser_;
  int32_t calls_ = 0;
  bool hiding_calls_ = false;
  int64_t reasoning_tokens_ = 0;
  bool reasoning_;
  std::string recent_bytes_;  // Enough to see the end of reasoning across tokens.
};

}  // namespace relight::api
