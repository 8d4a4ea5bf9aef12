#include "front/core/commit.h"

#include <algorithm>
#include <iterator>
#include <unordered_set>
#include <utility>

namespace relight::core {
namespace {

template <typename... Args>
Error misfit(fmt::format_string<Args...> format, Args&&... args) {
  return make_error(ErrorKind::kInternal, format, std::forward<Args>(args)...);
}

bool are_valid(std::span<const ScoredToken> tokens, int32_t vocabulary, int32_t logprobs) {
  const auto exists = [&](const auto& entry) {
    return entry.token >= 0 && entry.token < vocabulary;
  };
  return std::ranges::all_of(tokens, [&](const ScoredToken& scored) {
    return exists(scored) && std::ssize(scored.top) <= std::max(logprobs, 0) &&
           std::ranges::all_of(scored.top, exists);
  });
}

// Accepted guesses, and then one more token.
bool follow_draft(std::span<const ScoredToken> tokens, std::span<const Token> draft) {
  if (tokens.empty() || tokens.size() > draft.size() + 1) return false;
  const size_t accepted = tokens.size() - 1;
  return std::ranges::equal(tokens.first(accepted), draft.first(accepted), {}, &ScoredToken::token);
}

Result<void> check_row(const ReplicaConfig& config, const PlannedRow& row,
                       const protocol::RowResult& result) {
  if (!result.finite) return {};
  const RowShape& shape = row.shape;
  const bool pools = shape.produces_output && shape.output == protocol::OutputKind::kEmbedding;
  const bool samples = shape.produces_output && !pools;
  const int32_t scores =
      shape.scores_prompt ? std::min(shape.count, shape.prompt_length - 1 - shape.first) : 0;

  if (samples ? !follow_draft(result.tokens, row.draft) : !result.tokens.empty()) {
    return misfit("a row has {} tokens that do not fit its plan", result.tokens.size());
  }
  if (std::ssize(result.prompt_scores) != scores) {
    return misfit("a row has {} prompt scores, not {}", result.prompt_scores.size(), scores);
  }
  const int64_t vectors = config.embeds_each_token ? shape.count : 1;
  if (std::ssize(result.embedding) != (pools ? vectors * config.embedding_size : 0)) {
    return misfit("a row has an unexpected embedding of {} values", result.embedding.size());
  }
  const auto exists = [&](Token token) { return token >= 0 && token < config.vocabulary; };
  if (std::ssize(result.proposals) > shape.drafting.proposals ||
      !std::ranges::all_of(result.proposals, exists)) {
    return misfit("a row has {} proposals that do not fit its plan", result.proposals.size());
  }
  if (!are_valid(result.tokens, config.vocabulary, shape.logprobs) ||
      !are_valid(result.prompt_scores, config.vocabulary, row.prompt_logprobs)) {
    return misfit("a row has a token outside the vocabulary, or too many logprobs");
  }
  return {};
}

Result<void> check_damage(const PlannedStep& step, std::span<const protocol::BlockId> damaged) {
  if (damaged.empty()) return {};
  std::unordered_set<protocol::BlockId> checked;
  for (const BlockCheck& check : step.checks) checked.insert(check.block);
  if (std::ranges::all_of(damaged, [&](auto block) { return checked.contains(block); })) return {};
  return misfit("a block that was not to be checked is reported as damaged");
}

// A recomputed row scores positions that have been reported already.
std::vector<ScoredToken> take_new_scores(Sequence& sequence, int32_t first,
                                         std::vector<ScoredToken> scores) {
  const auto repeated = std::clamp<ptrdiff_t>(sequence.scored - first, 0, std::ssize(scores));
  scores.erase(scores.begin(), scores.begin() + repeated);
  sequence.scored += static_cast<int32_t>(scores.size());
  return scores;
}

std::optional<FinishReason> append(SequenceSpec& spec, Token token) {
  spec.tokens.push_back(token);
  const std::vector<Token>& stops = spec.sampling.stop_tokens;
  if (std::ranges::find(stops, token) != stops.end()) return FinishReason::kStopToken;
  if (std::ssize(spec.tokens) >= spec.max_length) return FinishReason::kLength;
  return std::nullopt;
}

}  // namespace

Result<void> check_result(const ReplicaConfig& config, const PlannedStep& step,
                          const protocol::StepResult& result) {
  if (result.id != step.id) return misfit("step {} was answered as {}", step.id, result.id);
  if (result.rows.size() != step.rows.size()) {
    return misfit("{} rows were answered with {}", step.rows.size(), result.rows.size());
  }
  for (size_t i = 0; i < step.rows.size(); ++i) {
    TRY(check_row(config, step.rows[i], result.rows[i]));
  }
  return check_damage(step, result.damaged_blocks);
}

event::Output commit_row(Sequence& sequence, const PlannedRow& row, protocol::RowResult result) {
  const RowShape& shape = row.shape;
  event::Output output{
      .id = sequence.id(),
      .prompt_scores = take_new_scores(sequence, shape.first, std::move(result.prompt_scores)),
      .embedding = std::move(result.embedding)};

  for (ScoredToken& scored : result.tokens) {
    output.finish = append(sequence.spec, scored.token);
    output.tokens.push_back(std::move(scored));
    sequence.mask.reset();
    if (output.finish) break;
  }

  sequence.computed = shape.first + shape.count;
  if (shape.drafts > 0) {
    // The KV of rejected guesses is overwritten by the next row.
    sequence.planned = sequence.computed = sequence.length() - 1;
  }
  sequence.frontier = std::max(sequence.frontier, sequence.computed);
  for (const LookShape& look : shape.looks) {
    sequence.looked = std::max(sequence.looked, {look.view, look.end_stage});
  }
  if (!sequence.samples() && sequence.computed == sequence.length()) {
    output.finish = FinishReason::kLength;
  }
  return output;
}

}  // namespace relight::core
