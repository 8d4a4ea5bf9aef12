#include "front/api/writing/choice_parser.h"

#include <utility>

#include "front/api/ids.h"

namespace relight::api {

void ParsingPlan::adapt_to(const engine::EncodedPrompt& prompt) {
  if (reply.reasoning) reply.reasoning->opening = reply.reasoning->opening_after(prompt.text);
}

std::string ParsingPlan::new_call_id(std::string_view prefix, std::string_view name,
                                     int32_t index) const {
  switch (reply.calls != nullptr ? reply.calls->ids : text::CallIds::kAny) {
    case text::CallIds::kNineCharacters:
      return random_hex(9);
    case text::CallIds::kNumbered:
      return fmt::format("functions.{}:{}", name, earlier_calls + index);
    case text::CallIds::kAny:
      break;
  }
  return std::string(prefix) + random_hex(16);
}

ChoiceParser::ChoiceParser(const ParsingPlan& plan)
    : plan_(plan), parser_(text::make_reply_parser(plan.reply)) {
  if (plan.reply.reasoning) scanner_.emplace(*plan.reply.reasoning);
  if (plan.needs_content) lone_reasoning_.emplace();
}

text::ReplyPieces ChoiceParser::parse(const engine::Delta& delta) {
  count_reasoning(delta.tokens);
  text::ReplyPieces pieces;
  parser_->feed(delta.text, pieces);
  if (delta.finish) parser_->finish(pieces);
  ensure_content(pieces, delta.finish.has_value());
  text::ReplyPieces shown;
  for (text::ReplyPiece& piece : pieces) {
    if (is_shown(piece)) shown.push_back(std::move(piece));
  }
  return shown;
}

bool ChoiceParser::is_shown(const text::ReplyPiece& piece) {
  using enum text::ReplyPiece::Kind;
  if (piece.kind == kReasoning) return plan_.include_reasoning;
  if (piece.kind == kContent) return true;
  if (piece.kind == kCallName) {
    hiding_calls_ = calls_ > 0 && !plan_.parallel;
    if (!hiding_calls_) ++calls_;
  }
  return !hiding_calls_;
}

void ChoiceParser::ensure_content(text::ReplyPieces& pieces, bool is_last) {
  for (const text::ReplyPiece& piece : pieces) {
    if (piece.kind != text::ReplyPiece::Kind::kReasoning) lone_reasoning_.reset();
    if (lone_reasoning_) *lone_reasoning_ += piece.text;
  }
  if (is_last && lone_reasoning_) {
    text::append_piece(pieces, text::ReplyPiece::Kind::kContent, *lone_reasoning_);
  }
}

// From the tokens, not the pieces, so that the count does not depend on how deltas were cut.
void ChoiceParser::count_reasoning(const std::vector<ScoredToken>& tokens) {
  using enum text::ReasoningScanner::At;
  for (const ScoredToken& scored : tokens) {
    if (!scanner_ || scanner_->at() == kAnswer) return;
    const bool was_reasoning =
        scanner_->at() == kReasoning || plan_.reply.reasoning->opening != text::Opening::kIfMarked;
    scanner_->take(plan_.tokenizer->token_bytes(scored.token));
    ++scanned_tokens_;
    if (was_reasoning || scanner_->at() == kReasoning) reasoning_tokens_ = scanned_tokens_;
  }
}

}  // namespace relight::api
