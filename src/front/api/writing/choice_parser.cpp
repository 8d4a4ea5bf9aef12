#include "front/api/writing/choice_parser.h"

#include <algorithm>

#include "front/api/ids.h"

namespace relight::api {
namespace {

using PieceKind = text::ReplyPiece::Kind;

std::unique_ptr<text::ReplyParser> make_call_parser(const ParsingPlan& plan) {
  switch (plan.tools.choice) {
    case ToolUse::Choice::kAuto:
      return plan.tool_format->make_parser(plan.tools.tools);
    case ToolUse::Choice::kRequired:
      return text::make_required_calls_parser();
    case ToolUse::Choice::kNamed:
      return text::make_named_call_parser(plan.tools.name);
    default:
      return text::make_content_parser();
  }
}

}  // namespace

void ParsingPlan::adapt_to(const engine::EncodedPrompt& prompt) {
  if (reasoning_format && reasoning_format->is_closed_by(prompt.text)) reasoning_format.reset();
}

std::string ParsingPlan::new_call_id(std::string_view prefix) const {
  if (tool_format != nullptr && tool_format->short_call_ids) return random_hex(9);
  return std::string(prefix) + random_hex(16);
}

ChoiceParser::ChoiceParser(const ParsingPlan& plan)
    : plan_(plan), parser_(make_call_parser(plan)), reasoning_(plan.reasoning_format.has_value()) {
  if (reasoning_) parser_ = text::make_reasoning_parser(*plan.reasoning_format, std::move(parser_));
}

text::ReplyPieces ChoiceParser::parse(const engine::Delta& delta) {
  count_reasoning(delta.tokens);
  text::ReplyPieces pieces;
  parser_->feed(delta.text, pieces);
  if (delta.finish) parser_->finish(pieces);
  text::ReplyPieces shown;
  for (text::ReplyPiece& piece : pieces) {
    if (is_shown(piece)) shown.push_back(std::move(piece));
  }
  return shown;
}

bool ChoiceParser::is_shown(const text::ReplyPiece& piece) {
  if (piece.kind == PieceKind::kReasoning) return plan_.include_reasoning;
  if (piece.kind == PieceKind::kContent) return true;
  if (piece.kind == PieceKind::kCallName) {
    hiding_calls_ = calls_ > 0 && !plan_.tools.parallel;
    if (!hiding_calls_) ++calls_;
  }
  return !hiding_calls_;
}

// From the tokens, not the pieces, so that the count does not depend on how deltas were cut.
void ChoiceParser::count_reasoning(const std::vector<ScoredToken>& tokens) {
  for (const ScoredToken& scored : tokens) {
    if (!reasoning_) return;
    const text::ReasoningFormat& format = *plan_.reasoning_format;
    recent_bytes_ += plan_.tokenizer->token_bytes(scored.token);
    const auto holds = [&](std::string_view marker) {
      return !marker.empty() && recent_bytes_.find(marker) != std::string::npos;
    };
    reasoning_ = !holds(format.end) && !holds(format.implicit_end);
    ++reasoning_tokens_;
    const size_t kept = std::max(format.end.size(), format.implicit_end.size());
    recent_bytes_.erase(0, recent_bytes_.size() - std::min(kept, recent_bytes_.size()));
  }
}

}  // namespace relight::api
