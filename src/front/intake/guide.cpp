#include "front/intake/guide.h"

#include <algorithm>
#include <span>
#include <utility>

#include "common/base/numeric.h"

namespace relight::engine {
namespace {

// A marker and the blank lines after it are within this many tokens of a prompt's end.
constexpr size_t kPromptTail = 16;

TokenMask mask_of(std::span<const Token> tokens, int32_t vocabulary) {
  TokenMask mask(ceil_div(vocabulary, 32));
  for (const Token token : tokens) {
    if (token < vocabulary) mask[token / 32] |= 1U << (token % 32);
  }
  return mask;
}

TokenMask mask_without(std::span<const Token> tokens, int32_t vocabulary) {
  TokenMask mask = mask_of(tokens, vocabulary);
  for (uint32_t& word : mask) word = ~word;
  if (vocabulary % 32 != 0) mask.back() &= (1U << (vocabulary % 32)) - 1;
  return mask;
}

}  // namespace

Result<Guide> Guide::create(const ServedModel& model, std::optional<text::Matcher> matcher,
                            const std::optional<Reasoning>& reasoning) {
  Guide guide(model);
  guide.matcher_ = std::move(matcher);
  if (!reasoning) return guide;
  guide.budget_ = reasoning->token_budget.value_or(guide.budget_);
  if (guide.budget_ < 0) {
    return invalid_request("thinking_token_budget",
                           "thinking_token_budget cannot be negative, but it is {}.",
                           guide.budget_);
  }
  guide.start_.text = reasoning->start;
  guide.start_.tokens = TRY(model.tokenizer.encode(reasoning->start, false));
  guide.end_.text = reasoning->end;
  guide.end_.tokens = TRY(model.tokenizer.encode(reasoning->end, false));
  return guide;
}

Guide Guide::begin(std::span<const Token> prompt) const {
  Guide guide(*model_);
  if (matcher_) guide.matcher_ = matcher_->clone();
  if (end_.tokens.empty()) return guide;
  guide.start_ = start_;
  guide.end_ = end_;
  guide.budget_ = budget_;

  std::string tail =
      model_->tokenizer.decode(prompt.last(std::min(prompt.size(), kPromptTail)), false);
  tail.erase(tail.find_last_not_of(" \t\r\n") + 1);
  if (tail.ends_with(end_.text)) return guide;
  guide.enter(matcher_ && !tail.ends_with(start_.text) ? Stage::kOpening : Stage::kReasoning);
  return guide;
}

Result<TokenMask> Guide::next(Token last) {
  if (last != kNoToken) TRY(consume(last));
  return mask();
}

Result<void> Guide::consume(Token token) {
  switch (stage_) {
    case Stage::kOpening:
    case Stage::kClosing:
      spelled_.push_back(token);
      if (spelled_ == end_.tokens) enter(Stage::kAnswering);
      if (spelled_ == start_.tokens) enter(Stage::kReasoning);
      return {};
    case Stage::kReasoning:
      consume_reasoning(token);
      return {};
    case Stage::kAnswering:
      if (!matcher_) return {};
      if (std::ranges::count(model_->eos_tokens, token) == 0) return matcher_->consume(token);
      enter(Stage::kEnded);
      return {};
    case Stage::kEnded:
      break;
  }
  return {};
}

void Guide::consume_reasoning(Token token) {
  tail_ += model_->tokenizer.token_bytes(token);
  if (tail_.find(end_.text) != std::string::npos) return enter(Stage::kAnswering);
  if (!tail_.ends_with(start_.text)) --budget_;
  tail_.erase(0, tail_.size() - std::min(tail_.size(), end_.text.size()));
  enter(Stage::kReasoning);
}

void Guide::enter(Stage stage) {
  stage_ = stage == Stage::kReasoning && budget_ <= 0 ? Stage::kClosing : stage;
  spelled_.clear();
}

Result<TokenMask> Guide::mask() {
  const int32_t vocabulary = model_->config.vocabulary;
  switch (stage_) {
    case Stage::kOpening:
      return mask_of(next_of_markers({&start_, &end_}), vocabulary);
    case Stage::kClosing:
      return mask_of(next_of_markers({&end_}), vocabulary);
    case Stage::kReasoning:
      // A reply that ended here would have escaped its constraint.
      return matcher_ ? mask_without(model_->eos_tokens, vocabulary) : TokenMask();
    case Stage::kAnswering:
      return matcher_ ? matcher_->mask() : TokenMask();
    case Stage::kEnded:
      break;
  }
  return mask_of(model_->eos_tokens, vocabulary);
}

std::vector<Token> Guide::next_of_markers(std::initializer_list<const Marker*> markers) const {
  std::vector<Token> tokens;
  for (const Marker* marker : markers) {
    const auto [spelled, next] = std::ranges::mismatch(spelled_, marker->tokens);
    if (spelled == spelled_.end() && next != marker->tokens.end()) tokens.push_back(*next);
  }
  return tokens;
}

}  // namespace relight::engine
