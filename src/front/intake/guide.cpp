#include "front/intake/guide.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/base/numeric.h"

namespace relight::engine {
namespace {

using Scanned = text::ReasoningScanner::At;

// A marker and the blank lines after it are within this many tokens of a prompt's end.
constexpr size_t kPromptTail = 32;

bool mask_has(const TokenMask& mask, Token token) {
  return (mask[token / 32] >> (token % 32) & 1) != 0;
}

TokenMask mask_of(std::span<const Token> tokens, int32_t vocabulary) {
  TokenMask mask(ceil_div(vocabulary, 32));
  for (const Token token : tokens) mask[token / 32] |= 1U << (token % 32);
  return mask;
}

TokenMask mask_without(std::span<const Token> tokens, int32_t vocabulary) {
  TokenMask mask = mask_of(tokens, vocabulary);
  for (uint32_t& word : mask) word = ~word;
  if (vocabulary % 32 != 0) mask.back() &= (1U << (vocabulary % 32)) - 1;
  return mask;
}

// The marker is looked up, because Mistral's own tokenizer takes no text for a special token.
Result<std::vector<Token>> encode_up_to_marker(const text::Tokenizer& tokenizer,
                                               std::string_view markup) {
  const size_t at = std::min(markup.rfind('['), markup.size());
  const std::optional<Token> marker = tokenizer.find(markup.substr(at));
  if (!marker || !tokenizer.is_special(*marker)) return tokenizer.encode(markup, false);
  std::vector<Token> tokens = TRY(tokenizer.encode(markup.substr(0, at), false));
  tokens.push_back(*marker);
  return tokens;
}

}  // namespace

Result<Guide> Guide::create(const ServedModel& model, std::optional<text::Matcher> matcher,
                            const std::optional<Reasoning>& reasoning) {
  Rules rules{.model = model, .grammar = std::move(matcher)};
  if (reasoning) {
    rules.reasoning = reasoning->format;
    rules.budget = reasoning->token_budget.value_or(rules.budget);
    if (rules.budget < 0) {
      return invalid_request("thinking_token_budget",
                             "thinking_token_budget cannot be negative, but it is {}.",
                             rules.budget);
    }
    rules.start = TRY(encode_up_to_marker(model.tokenizer, reasoning->format.start));
    rules.end = TRY(encode_up_to_marker(model.tokenizer, reasoning->format.end));
    rules.forced_end = TRY(encode_up_to_marker(model.tokenizer, model.reply_format.forced_end));
    rules.implicit_end = TRY(encode_up_to_marker(model.tokenizer, reasoning->format.implicit_end));
  }
  return Guide(std::make_shared<const Rules>(std::move(rules)));
}

Guide Guide::clone() const {
  Guide copy(rules_);
  copy.stage_ = stage_;
  copy.spent_ = spent_;
  copy.scanner_ = scanner_;
  if (matcher_) copy.matcher_ = matcher_->clone();
  copy.answer_mask_ = answer_mask_;
  copy.spelled_ = spelled_;
  return copy;
}

Guide Guide::begin(std::span<const Token> prompt) const {
  Guide guide(rules_);
  if (rules_->grammar) guide.matcher_ = rules_->grammar->clone();
  if (!rules_->reasoning) return guide;

  text::ReasoningFormat format = *rules_->reasoning;
  format.opening = format.opening_after(
      rules_->model.tokenizer.decode(prompt.last(std::min(prompt.size(), kPromptTail)), false));
  guide.scanner_.emplace(format);
  if (format.opening == text::Opening::kIfMarked) {
    guide.enter(Stage::kChoosing);
  } else if (format.opening == text::Opening::kPresumed && rules_->grammar) {
    guide.enter(Stage::kOpening);
  } else if (format.opening != text::Opening::kNever) {
    guide.enter(Stage::kReasoning);
  }
  return guide;
}

Result<TokenMask> Guide::next(Token last) {
  if (last != kNoToken) TRY(consume(last));
  return mask();
}

Result<void> Guide::skip(Token token) {
  if (stage_ == Stage::kChoosing) TRY(mask());  // Only there does taking a token need its mask.
  return consume(token);
}

Result<void> Guide::consume(Token token) {
  if (rules_->grammar && std::ranges::count(rules_->model.eos_tokens, token) > 0) {
    enter(Stage::kEnded);
  }
  switch (stage_) {
    case Stage::kChoosing:
      return consume_choice(token);
    case Stage::kOpening:
      scanner_->take(rules_->model.tokenizer.token_bytes(token));
      spelled_.push_back(token);
      if (spelled_ == rules_->end) enter(Stage::kAnswering);
      if (spelled_ == rules_->start) enter(Stage::kReasoning);
      break;
    case Stage::kReasoning:
      return consume_reasoning(token);
    case Stage::kClosing:
      spelled_.push_back(token);
      if (spelled_ == rules_->forced_end) enter(Stage::kAnswering);
      break;
    case Stage::kAnswering:
      if (matcher_) return matcher_->consume(token);
      break;
    case Stage::kEnded:
      break;
  }
  return {};
}

// A start marker and an answer may begin with the same tokens, as Harmony's channels do.
Result<void> Guide::consume_choice(Token token) {
  if (matcher_ && !mask_has(answer_mask_, token)) matcher_.reset();
  if (matcher_) TRY(matcher_->consume(token));
  const std::string bytes = rules_->model.tokenizer.token_bytes(token);
  const bool is_leading_blank = spelled_.empty() && text::without_blanks(bytes).empty();
  if (!is_leading_blank || token == rules_->start.front()) spelled_.push_back(token);

  scanner_->take(bytes);
  if (scanner_->at() == Scanned::kOpening && spelled_ != rules_->start) return {};
  const bool reasons = scanner_->at() != Scanned::kAnswer;
  if (rules_->grammar && (reasons || !matcher_)) matcher_ = rules_->grammar->clone();
  enter(reasons ? Stage::kReasoning : Stage::kAnswering);
  return {};
}

Result<void> Guide::consume_reasoning(Token token) {
  const std::string bytes = rules_->model.tokenizer.token_bytes(token);
  const bool was_opening = scanner_->at() == Scanned::kOpening;
  const auto [reasoning, answer] = scanner_->take(bytes);
  if (scanner_->at() != Scanned::kAnswer) {
    const bool is_marker = was_opening && reasoning.empty() && !text::without_blanks(bytes).empty();
    spent_ += is_marker ? 0 : 1;
    enter(Stage::kReasoning);
    return {};
  }
  enter(Stage::kAnswering);
  // The marker that ended the reasoning is also the first of a call.
  if (matcher_ && answer.starts_with(rules_->reasoning->implicit_end)) {
    for (const Token each : rules_->implicit_end) TRY(matcher_->consume(each));
  }
  return {};
}

void Guide::enter(Stage stage) {
  stage_ = stage == Stage::kReasoning && spent_ >= rules_->budget ? Stage::kClosing : stage;
  spelled_.clear();
}

Result<TokenMask> Guide::mask() {
  const ServedModel& model = rules_->model;
  const int32_t vocabulary = model.config.vocabulary;
  if (stage_ == Stage::kEnded) return mask_of(model.eos_tokens, vocabulary);
  if (stage_ != Stage::kClosing && !rules_->grammar) return TokenMask();
  if (stage_ == Stage::kAnswering) return matcher_->mask();
  // A reply that ended here would have escaped its constraint.
  if (stage_ == Stage::kReasoning) return mask_without(model.eos_tokens, vocabulary);

  TokenMask mask = mask_of({}, vocabulary);
  if (stage_ == Stage::kChoosing && matcher_) mask = answer_mask_ = TRY(matcher_->mask());
  allow_next_of(stage_ == Stage::kClosing ? rules_->forced_end : rules_->start, mask);
  if (stage_ == Stage::kOpening) allow_next_of(rules_->end, mask);
  return mask;
}

void Guide::allow_next_of(std::span<const Token> marker, TokenMask& mask) const {
  const auto [spelled, next] = std::ranges::mismatch(spelled_, marker);
  if (spelled != spelled_.end() || next == marker.end()) return;
  if (*next < rules_->model.config.vocabulary) mask[*next / 32] |= 1U << (*next % 32);
}

}  // namespace relight::engine
