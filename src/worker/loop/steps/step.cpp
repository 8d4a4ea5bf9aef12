#include "worker/loop/steps/step.h"

#include <algorithm>
#include <cmath>

#include "common/base/check.h"
#include "common/base/numeric.h"

namespace relight::worker {
namespace {

using backend::Drawn;

// A guess is right if it is what was sampled in its place; the samples after a wrong one are void.
// A bad sample after a good one is left for the next step to meet, as it would be without a draft.
void accept(std::span<Drawn> samples, std::span<const Token> draft, protocol::RowResult& result) {
  if (!samples.empty() && !samples.front().finite) result.finite = false;
  for (size_t i = 0; i < samples.size() && samples[i].finite; ++i) {
    result.tokens.push_back(std::move(samples[i].scored));
    if (i < draft.size() && result.tokens.back().token != draft[i]) break;
  }
}

const TokenMask& mask_after(const protocol::Row& row, int32_t guesses) {
  const bool is_first = guesses == 0 || row.masks_after_guesses.empty();
  return is_first ? row.grammar_mask : row.masks_after_guesses[guesses - 1];
}

template <typename T>
std::span<T> take_front(std::span<T>& from, size_t count) {
  RELIGHT_CHECK(count <= from.size());
  return std::exchange(from, from.subspan(count)).first(count);
}

}  // namespace

float uniform_at(uint64_t seed, int32_t position) {
  constexpr int kBits = 24;  // All that a float holds, so the result is never rounded up to 1.
  const uint64_t bits = mix_bits(mix_bits(seed) ^ mix_bits(~static_cast<uint64_t>(position)));
  return std::ldexp(static_cast<float>(bits >> (64 - kBits)), -kBits);
}

Step::Step(protocol::StepPlan plan, const SlotTable& slots,
           const std::set<protocol::AdapterId>& adapters)
    : plan_(std::move(plan)) {
  for (const protocol::Row& row : plan_.rows) {
    const protocol::AdapterId adapter = slots[row.slot].record().adapter;
    add_row(row, slots[row.slot], adapter == protocol::kNoAdapter || adapters.contains(adapter));
    mark_views(row, slots[row.slot], slots.limits().tower.filler);
  }
}

void Step::add_row(const protocol::Row& row, const Sequence& sequence, bool runnable) {
  const protocol::SequenceRecord& record = sequence.record();
  const auto first_row = static_cast<int32_t>(tokens_.size());
  const int32_t known_end = std::min(row.first + row.count, sequence.length());
  tokens_.insert(tokens_.end(), record.tokens.begin() + row.first,
                 record.tokens.begin() + known_end);
  const size_t first_unknown = tokens_.size();
  if (row.follows_unread_token) tokens_.push_back(kNoToken);
  tokens_.insert(tokens_.end(), row.draft.begin(), row.draft.end());

  Expected& expected = expected_.emplace_back(Expected{.runnable = runnable});
  if (row.scores_prompt) expected.scores = add_scores(row, sequence, first_row);
  if (row.produces_output && record.output == protocol::OutputKind::kTokens) {
    expected.samples = add_samples(row, sequence, std::span(tokens_).subspan(first_unknown));
  }
  expected.embedding = row.produces_output && record.output == protocol::OutputKind::kEmbedding;

  if (row.count == 0) return;
  sequences_.push_back({.slot = row.slot,
                        .first_row = first_row,
                        .count = row.count,
                        .first_position = row.first,
                        .blocks = sequence.blocks(),
                        .adapter = runnable ? record.adapter : protocol::kNoAdapter,
                        .pooled = expected.embedding,
                        .second_segment = record.second_segment,
                        .state = row.state,
                        .saves = row.saves,
                        .views = sequence.views()});
}

// For the row that was just added.
void Step::mark_views(const protocol::Row& row, const Sequence& sequence, Token filler) {
  for (const backend::ViewSpan& view : views_from(sequence.views(), row.first)) {
    if (!view.place.overlaps(row.first, row.count)) break;
    has_view_rows_ = true;
    if (filler == kNoToken) return;
    const int32_t end = row.first + row.count;
    std::fill(tokens_.end() - (end - std::max(view.place.first, row.first)),
              tokens_.end() - (end - std::min(view.place.end(), end)), filler);
  }
}

int32_t Step::add_scores(const protocol::Row& row, const Sequence& sequence, int32_t first_row) {
  const protocol::SequenceRecord& record = sequence.record();
  const int32_t count = std::clamp(record.prompt_length - 1 - row.first, 0, row.count);
  for (int32_t i = 0; i < count; ++i) {
    draws_.push_back({.row = first_row + i,
                      .slot = row.slot,
                      .params = &record.sampling,
                      .scored_token = record.tokens[row.first + i + 1],
                      .logprobs = std::max(record.sampling.prompt_logprobs, 0)});
  }
  return count;
}

// One for each of the batch's last rows: the one before the draft, and then each guess.
int32_t Step::add_samples(const protocol::Row& row, const Sequence& sequence,
                          std::span<const Token> unknown) {
  const SamplingParams& sampling = sequence.record().sampling;
  const auto guesses = static_cast<int32_t>(row.draft.size());
  for (int32_t later = guesses; later >= 0; --later) {
    draws_.push_back({.row = static_cast<int32_t>(tokens_.size()) - 1 - later,
                      .slot = row.slot,
                      .params = &sampling,
                      .logprobs = sampling.logprobs,
                      .uniform = uniform_at(sampling.seed, row.first + row.count - later),
                      .grammar_mask = mask_after(row, guesses - later),
                      .allowed_mask = sequence.allowed_mask(),
                      .edits = sequence.edits_after(unknown.first(unknown.size() - later),
                                                    edits_.emplace_back())});
  }
  return guesses + 1;
}

backend::Batch Step::batch() const {
  return {.tokens = tokens_,
          .sequences = sequences_,
          .draws = draws_,
          .allow_graphs = plan_.allow_graphs && !has_view_rows_,
          .needs_every_row = plan_.feeds_head};
}

protocol::StepResult Step::finish(backend::BatchOutput output) const {
  protocol::StepResult step{.epoch = plan_.epoch, .id = plan_.id};
  const bool has_output = !output.drawn.empty() || !output.embeddings.empty();
  std::span<Drawn> drawn = output.drawn;
  std::span<std::vector<float>> embeddings = output.embeddings;
  for (size_t i = 0; i < expected_.size(); ++i) {
    const Expected& expected = expected_[i];
    protocol::RowResult& row = step.rows.emplace_back();
    if (has_output) {
      for (Drawn& score : take_front(drawn, expected.scores)) {
        row.finite &= score.finite;
        row.prompt_scores.push_back(std::move(score.scored));
      }
      accept(take_front(drawn, expected.samples), plan_.rows[i].draft, row);
      if (expected.embedding) row.embedding = std::move(take_front(embeddings, 1).front());
      row.finite &= std::ranges::all_of(row.embedding, [](float x) { return std::isfinite(x); });
    }
    if (!row.finite || !expected.runnable) row = {.finite = false};
  }
  return step;
}

}  // namespace relight::worker
