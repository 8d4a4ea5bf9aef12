#include "worker/loop/steps/slot_table.h"

#include <algorithm>
#include <set>

#include "worker/loop/steps/view_checks.h"

namespace relight::worker {
namespace {

using protocol::require;

bool is_below(int64_t index, int64_t end) { return index >= 0 && index < end; }

bool all_below(std::span<const int32_t> indices, int32_t end) {
  return std::ranges::all_of(indices, [&](int32_t index) { return is_below(index, end); });
}

// The tokens that a row runs past its sequence's known ones.
int64_t unknown_tokens(const protocol::Row& row) {
  return std::ssize(row.draft) + (row.follows_unread_token ? 1 : 0);
}

}  // namespace

Result<void> SlotTable::apply(const protocol::StepPlan& plan) {
  for (const protocol::SequenceRecord& record : plan.records) TRY(admit(record));
  for (const BlockCheck& check : plan.checks) {
    TRY(require(is_below(check.block, limits_.blocks) &&
                    is_below(check.slots, limits_.block_size + 1) &&
                    is_below(check.part, cache_.columns() + cache_.state_blocks),
                "a check outside the KV cache"));
  }
  for (const protocol::Row& row : plan.rows) {
    TRY(extend(row));
    TRY(check_row(row));
    TRY(check_looks(row, (*this)[row.slot].record().views, limits_.tower));
    if (row.count > 0) TRY(bounds().check_states(row.first, row.count, row.state, row.saves));
    if (row.produces_output) TRY(check_output(row));
  }
  TRY(bounds().check_state_writes(plan.rows));
  TRY(check_draft_orders(plan));
  return check_batch(plan.rows);
}

Result<void> SlotTable::admit(const protocol::SequenceRecord& record) {
  TRY(require(is_below(record.slot, limits_.slots), "a record for a slot that does not exist"));
  TRY(require(record.prompt_length > 0 && record.prompt_length <= std::ssize(record.tokens),
              "a record with an impossible prompt length"));
  TRY(require(is_below(record.second_segment, record.prompt_length), "a segment past the prompt"));
  TRY(require(all_below(record.tokens, limits_.vocabulary), "a token outside the vocabulary"));
  for (const int32_t count : {record.sampling.logprobs, record.sampling.prompt_logprobs}) {
    TRY(require(count >= kNoLogprobs && count <= limits_.max_logprobs, "too many logprobs"));
  }
  TRY(check_views(record, limits_.tower, limits_.view_tokens));
  slots_[record.slot].emplace(record, limits_.vocabulary);
  return {};
}

Result<void> SlotTable::extend(const protocol::Row& row) {
  TRY(require(is_below(row.slot, limits_.slots) && slots_[row.slot].has_value(),
              "a row for a slot with no record"));
  TRY(require(
      all_below(row.new_tokens, limits_.vocabulary) && all_below(row.draft, limits_.vocabulary),
      "a token outside the vocabulary"));
  Sequence& sequence = *slots_[row.slot];
  TRY(require(is_below(row.first, limits_.max_model_len), "a row outside the context"));
  TRY(require(cache_.only_grows() || row.first >= sequence.latest_first(),
              "a row that goes back to what has been given up"));
  TRY(bounds().check_lines(row.new_blocks, std::ssize(sequence.blocks()), row.first));
  sequence.extend(row);
  return {};
}

Result<void> SlotTable::check_row(const protocol::Row& row) const {
  const Sequence& sequence = (*this)[row.slot];
  const int64_t end = int64_t{row.first} + row.count;
  TRY(require(row.count >= (row.looks.empty() ? 1 : 0) && end <= limits_.max_model_len,
              "a row outside the context"));
  const int64_t last_end = sequence.length() + unknown_tokens(row);
  TRY(require(row.produces_output ? end == last_end : end <= sequence.length(),
              "a row that does not fit its sequence"));
  TRY(require(row.produces_output || unknown_tokens(row) == 0, "guesses with nothing to sample"));
  if (limits_.is_encoder) {
    return require(row.first == 0 && end == sequence.length() && !row.scores_prompt &&
                       sequence.record().output == protocol::OutputKind::kEmbedding,
                   "a row that an encoder cannot run");
  }
  return require(bounds().covers(sequence.blocks(), end), "a row past the end of its block table");
}

Result<void> SlotTable::check_output(const protocol::Row& row) const {
  const protocol::SequenceRecord& record = (*this)[row.slot].record();
  if (record.output == protocol::OutputKind::kEmbedding) {
    return require(unknown_tokens(row) == 0 && (row.first == 0 || !limits_.pools_whole_sequences),
                   "a row that cannot be pooled");
  }
  TRY(require(row.count > std::ssize(row.draft), "a draft without the token before it"));
  TRY(require(row.masks_after_guesses.size() == row.draft.size() ||
                  (row.masks_after_guesses.empty() && row.grammar_mask.empty()),
              "a draft under a grammar, without a mask after each guess"));
  return require(
      !row.follows_unread_token || (limits_.overlaps_steps && !record.sampling.needs_history()),
      "a row that cannot follow an unread token");
}

Result<void> SlotTable::check_draft_orders(const protocol::StepPlan& plan) const {
  TRY(require(!plan.feeds_head || is_head(limits_.draft_method), "rows for a head that is absent"));
  int64_t tokens = 0;
  for (const protocol::Row& row : plan.rows) {
    const protocol::DraftOrder& order = row.drafting;
    if (order == protocol::DraftOrder()) continue;
    TRY(require(plan.feeds_head || limits_.draft_method == DraftMethod::kModel,
                "an order for a draft network that cannot run"));
    const int64_t end = int64_t{row.first} + row.count + order.proposals;
    TRY(require(row.produces_output && !row.follows_unread_token && order.first >= 0 &&
                    order.count >= 0 && order.proposals >= 0 &&
                    int64_t{order.first} + order.count <= end && end <= limits_.max_model_len &&
                    bounds().covers((*this)[row.slot].blocks(), end),
                "a draft order that does not fit its row"));
    tokens += order.count;
  }
  return require(tokens <= limits_.step_tokens, "too many tokens for the draft model");
}

Result<void> SlotTable::check_batch(std::span<const protocol::Row> rows) const {
  int64_t tokens = 0;
  std::vector<bool> has_row(limits_.slots);
  std::set<protocol::AdapterId> adapters;
  for (const protocol::Row& row : rows) {
    TRY(require(!has_row[row.slot], "two rows for one slot"));
    has_row[row.slot] = true;
    tokens += row.count;
    const protocol::AdapterId adapter = (*this)[row.slot].record().adapter;
    if (adapter != protocol::kNoAdapter) adapters.insert(adapter);
  }
  TRY(require(tokens <= limits_.step_tokens, "too many tokens"));
  return require(std::ssize(adapters) <= limits_.max_loras, "too many adapters");
}

}  // namespace relight::worker
