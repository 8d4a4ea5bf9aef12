#include "front/api/writing/parts_writer.h"

namespace relight::api {

PartsWriter::PartsWriter(ParsingPlan plan, std::string_view call_id_prefix, bool keeps_tokens)
    : plan_(std::move(plan)), call_id_prefix_(call_id_prefix), keeps_tokens_(keeps_tokens) {}

void PartsWriter::begin(engine::Accepted accepted) {
  usage_ = Usage(accepted);
  plan_.adapt_to(accepted.prompts.at(0));
  parser_.emplace(plan_);
}

Response PartsWriter::whole(std::span<const engine::Delta> choices) {
  std::string unsent_events;
  add(unsent_events, choices);
  return {.body = write_whole()};
}

void PartsWriter::add(std::string& out, std::span<const engine::Delta> deltas) {
  for (const engine::Delta& delta : deltas) {
    usage_.count(delta);
    if (keeps_tokens_) {
      unclaimed_tokens_.insert(unclaimed_tokens_.end(), delta.tokens.begin(), delta.tokens.end());
    }
    const text::ReplyPieces pieces = parser_->parse(delta);
    for (const text::ReplyPiece& piece : pieces) add_piece(out, piece);
    if (!pieces.empty()) unclaimed_tokens_.clear();
    if (!delta.finish) continue;

    if (parts_.empty()) start_part(out, {.kind = Part::Kind::kText});  // Clients expect one.
    reached_limit_ = parts_.back().cut_short = delta.finish == engine::FinishReason::kLength;
    stop_reason_ = delta.stop_reason;
    std::vector<ScoredToken>& tokens = parts_.back().tokens;
    tokens.insert(tokens.end(), unclaimed_tokens_.begin(), unclaimed_tokens_.end());
    close_part(out);
  }
}

void PartsWriter::add_piece(std::string& out, const text::ReplyPiece& piece) {
  using Kind = text::ReplyPiece::Kind;
  if (piece.kind == Kind::kCallName) {
    std::string id = plan_.new_call_id(call_id_prefix_, piece.text, calls_++);
    return start_part(out, {.kind = Part::Kind::kCall, .id = std::move(id), .name = piece.text});
  }
  if (piece.kind != Kind::kCallArguments) {
    const auto kind = piece.kind == Kind::kContent ? Part::Kind::kText : Part::Kind::kReasoning;
    if (parts_.empty() || parts_.back().kind != kind) start_part(out, {.kind = kind});
  }
  Part& part = parts_.back();
  part.text += piece.text;
  std::vector<ScoredToken> tokens;
  if (part.kind == Part::Kind::kText) tokens.swap(unclaimed_tokens_);
  part.tokens.insert(part.tokens.end(), tokens.begin(), tokens.end());
  extend_part(out, piece.text, tokens);
}

void PartsWriter::start_part(std::string& out, Part part) {
  if (!parts_.empty()) close_part(out);
  parts_.push_back(std::move(part));
  open_part(out);
}

}  // namespace relight::api
