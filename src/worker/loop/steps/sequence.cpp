#include "worker/loop/steps/sequence.h"

#include <limits>

#include "common/base/numeric.h"

namespace relight::worker {

using backend::LogitEdit;

// A tokenizer may know tokens that the model has no logit for. Naming one changes nothing.
Sequence::Sequence(protocol::SequenceRecord record, int32_t vocabulary)
    : record_(std::move(record)), vocabulary_(vocabulary) {
  const SamplingParams& sampling = record_.sampling;
  if (!sampling.allowed_tokens.empty()) allowed_mask_.resize(ceil_div(vocabulary, 32));
  for (const Token token : sampling.allowed_tokens) {
    if (is_in_vocabulary(token)) allowed_mask_[token / 32] |= 1U << (token % 32);
  }
  for (const TokenBias& bias : sampling.logit_bias) {
    if (is_in_vocabulary(bias.token)) lasting_edit(bias.token).bias += bias.bias;
  }
  for (int32_t i = 0; i < length(); ++i) count(record_.tokens[i], i >= record_.prompt_length);
  for (const protocol::View& view : record_.views) {
    views_.push_back({view.place, backend::coordinates_of(views_, view.place.first)[0]});
  }
}

void Sequence::extend(const protocol::Row& row) {
  blocks_.insert(blocks_.end(), row.new_blocks.begin(), row.new_blocks.end());
  latest_first_ = row.first;
  for (const Token token : row.new_tokens) {
    record_.tokens.push_back(token);
    count(token, true);
  }
}

LogitEdit& Sequence::lasting_edit(Token token) {
  const auto [entry, is_new] = edit_of_token_.try_emplace(token, edits_.size());
  if (is_new) edits_.push_back({.token = token});
  return edits_[entry->second];
}

void Sequence::count(Token token, bool is_output) {
  const SamplingParams& sampling = record_.sampling;
  if (is_output ? !sampling.has_penalties() : sampling.repetition_penalty == 1) return;
  LogitEdit& edit = lasting_edit(token);
  edit.repeated = true;
  edit.output_count += is_output ? 1 : 0;
}

std::span<const LogitEdit> Sequence::edits_after(std::span<const Token> guesses,
                                                 std::vector<LogitEdit>& scratch) const {
  const std::vector<Token> banned = banned_after(guesses);
  if (!record_.sampling.has_penalties()) guesses = {};
  if (banned.empty() && guesses.empty()) return edits_;

  scratch = edits_;
  std::unordered_map<Token, size_t> added;
  const auto edit_of = [&](Token token) -> LogitEdit& {
    const auto lasting = edit_of_token_.find(token);
    if (lasting != edit_of_token_.end()) return scratch[lasting->second];
    const auto [entry, is_new] = added.try_emplace(token, scratch.size());
    if (is_new) scratch.push_back({.token = token});
    return scratch[entry->second];
  };
  for (const Token guess : guesses) {
    LogitEdit& edit = edit_of(guess);
    edit.repeated = true;
    ++edit.output_count;
  }
  for (const Token token : banned) {
    if (is_in_vocabulary(token)) edit_of(token).bias = -std::numeric_limits<float>::infinity();
  }
  return scratch;
}

std::vector<Token> Sequence::banned_after(std::span<const Token> guesses) const {
  const SamplingParams& sampling = record_.sampling;
  std::vector<Token> banned;
  if (length() + std::ssize(guesses) - record_.prompt_length < sampling.min_tokens) {
    banned = sampling.stop_tokens;
  }
  for (const std::span<const Token> word : sampling.bad_words) {
    if (!word.empty() && output_ends_with(guesses, word.first(word.size() - 1))) {
      banned.push_back(word.back());
    }
  }
  return banned;
}

// As in vLLM, a bad word that begins in the prompt does not count.
bool Sequence::output_ends_with(std::span<const Token> guesses,
                                std::span<const Token> suffix) const {
  int64_t position = length() + std::ssize(guesses) - std::ssize(suffix);
  if (position < record_.prompt_length) return false;
  for (const Token wanted : suffix) {
    const Token found =
        position < length() ? record_.tokens[position] : guesses[position - length()];
    if (found != wanted) return false;
    ++position;
  }
  return true;
}

}  // namespace relight::worker
