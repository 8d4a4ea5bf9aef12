#include "front/core/drafts/speculator.h"

#include <algorithm>
#include <utility>

namespace relight::core {
namespace {

bool is_greedy(const Sequence& sequence) { return sequence.spec.sampling.temperature == 0; }

int32_t generated_by(const Sequence& sequence) {
  return sequence.length() - sequence.spec.prompt_length;
}

}  // namespace

void Speculator::turn_off() {
  is_off_ = true;
  kv_.stop_needing_draft();
}

void Speculator::begin_step(const StepPolicy& policy, std::span<Sequence* const> running) {
  const auto batch = static_cast<int32_t>(running.size());
  most_guesses_ = 0;
  if (!policy.features || policy.quarantine || is_off_ || batch == 0) return;
  most_guesses_ = std::min(settings_.max_draft_tokens, kv_.most_guesses());
  if (runs_network()) {
    draft_tokens_left_ = policy.token_limit;
    return allot(running);
  }
  // N-grams are nearly free only while a step is bound by reading the weights.
  const int32_t share = std::min(settings_.max_step_tokens, policy.token_limit) / batch;
  most_guesses_ = std::clamp(pinned_guesses(batch).value_or(share - 1), 0, most_guesses_);
}

std::optional<int32_t> Speculator::pinned_guesses(int32_t batch) const {
  for (const DraftsForBatch& entry : settings_.per_batch_size) {
    if (batch >= entry.least && batch <= entry.most) return entry.guesses;
  }
  return std::nullopt;
}

void Speculator::allot(std::span<Sequence* const> running) {
  std::vector<Sequence*> decoding;
  for (Sequence* sequence : running) {
    sequence->guesses.allotted = 0;
    if (!sequence->samples() || sequence->paused || sequence->is_restoring()) continue;
    if (sequence->computed + 1 >= sequence->length()) decoding.push_back(sequence);
  }
  const auto batch = static_cast<int32_t>(decoding.size());
  const std::optional<int32_t> pinned = pinned_guesses(batch);
  std::vector<DraftPacer::Bid> bids;
  for (const Sequence* sequence : decoding) {
    const int32_t length = sequence->length();
    const int32_t most = std::min(most_guesses_, room_for_proposals(*sequence, length + 1));
    const int32_t unread = std::max(length - sequence->holdings.draft.hoped, 0);
    bids.push_back({.acceptance = pacer_.acceptance(sequence->guesses.tally, is_greedy(*sequence)),
                    .most = most,
                    .backlog = feeds_head() ? 0 : unread,
                    .remaining = std::min(pacer_.expected_remainder(generated_by(*sequence)),
                                          sequence->spec.max_length - length),
                    .granted = std::min(pinned.value_or(0), most)});
  }
  if (!pinned) pacer_.allot(bids, std::min(config_.pipeline_stages, batch));
  for (size_t i = 0; i < bids.size(); ++i) decoding[i]->guesses.allotted = bids[i].granted;
}

// Once it has `length` tokens. Its last token is sampled and never run, so that is never guessed.
int32_t Speculator::room_for_proposals(const Sequence& sequence, int32_t length) const {
  return std::max(std::min(sequence.spec.max_length, settings_.max_length) - length - 1, 0);
}

bool Speculator::lets_run_ahead(const Sequence& sequence) const {
  if (!has_network(settings_.method)) return most_guesses_ == 0;
  return !sequence.guesses.ordered && (most_guesses_ == 0 || sequence.guesses.allotted == 0);
}

RowDrafts Speculator::drafts_for(Sequence& sequence, int32_t spare) {
  const int32_t length = sequence.length();
  if (most_guesses_ == 0 || !sequence.samples() || sequence.rows_in_flight > 0 ||
      sequence.planned != length - 1) {
    return {};
  }
  const int32_t limit = std::min({most_guesses_, spare, sequence.spec.max_length - length - 1});
  RowDrafts drafts;
  if (runs_network()) {
    const Guesses& guesses = sequence.guesses;
    drafts.guesses = guesses.tokens;
    const size_t allowed = sequence.spec.needs_masks ? guesses.masks.size() : guesses.tokens.size();
    drafts.guesses.resize(std::min<size_t>({guesses.tokens.size(), allowed, 1UL * limit}));
    drafts.order = order_for(sequence, length + static_cast<int32_t>(drafts.guesses.size()));
  } else {
    drafts.guesses = look_up(sequence, limit);
  }
  const auto guessed = static_cast<int32_t>(drafts.guesses.size());
  if (!kv_.grow(sequence, length + guessed + drafts.order.proposals, guessed)) return {};
  draft_tokens_left_ -= drafts.order.count;
  return drafts;
}

std::vector<Token> Speculator::look_up(Sequence& sequence, int32_t limit) const {
  if (limit <= 0 || sequence.spec.needs_masks) return {};
  if (!sequence.drafter) {
    sequence.drafter.emplace(make_ngram_drafter(settings_.min_ngram, settings_.max_ngram));
  }
  return sequence.drafter->propose(sequence.spec.tokens, limit);
}

// For a row that ends at `end`, and so leaves the sequence with at most one token more.
protocol::DraftOrder Speculator::order_for(const Sequence& sequence, int32_t end) const {
  const int32_t proposals =
      std::min(sequence.guesses.allotted, room_for_proposals(sequence, end + 1));
  if (proposals == 0 || feeds_head()) return {.proposals = proposals};
  const int32_t first = std::min(sequence.holdings.draft.hoped, end);
  const int32_t unread = end + 1 - first;
  if (unread <= draft_tokens_left_) return {first, unread, proposals};
  // Half of what is left, so that one long backlog does not keep the others from guessing.
  const int32_t count = draft_tokens_left_ / 2;
  return count > 0 ? protocol::DraftOrder{.first = first, .count = count} : protocol::DraftOrder();
}

void Speculator::on_commit(Sequence& sequence, const PlannedRow& row, int32_t samples,
                           std::vector<Token> proposals) {
  if (!runs_network() || samples == 0) return;
  const protocol::DraftOrder& order = row.shape.drafting;
  Guesses& guesses = sequence.guesses;
  // A guess that could not be checked, or that was ordered and not made, has not paid either.
  pacer_.on_row(guesses.tally, is_greedy(sequence), samples - 1,
                static_cast<int32_t>(guesses.tokens.size()));
  if (order.proposals > 0 && proposals.empty()) guesses.tally.tried += 1;
  guesses.tokens = std::move(proposals);
  guesses.masks.clear();

  Holdings::Draft& draft = sequence.holdings.draft;
  int32_t read = std::min(draft.hoped, sequence.computed);
  if (order.count > 0) {
    read = std::min(std::min(order.first, sequence.computed) + order.count, sequence.length());
  }
  draft.stored = std::min(read, sequence.computed);
  // It has read each of its guesses but the last.
  draft.hoped = read + std::max<int32_t>(order.count > 0 ? std::ssize(guesses.tokens) - 1 : 0, 0);
}

void Speculator::on_finished(const Sequence& sequence) {
  if (sequence.samples()) pacer_.on_reply_ended(generated_by(sequence));
}

}  // namespace relight::core
