#include "front/core/step_builder.h"

#include <algorithm>
#include <utility>

namespace relight::core {

StepBuilder::StepBuilder(KvCache& kv, protocol::Epoch epoch, protocol::StepId id, bool allow_graphs)
    : plan{.epoch = epoch, .id = id, .allow_graphs = allow_graphs},
      step{.id = id, .allow_graphs = allow_graphs},
      kv_(kv) {}

void StepBuilder::add_row(Sequence& sequence, int32_t count, RowDrafts drafts) {
  const int32_t first = sequence.planned;
  const int32_t end = first + count + static_cast<int32_t>(drafts.guesses.size());
  protocol::Row row{
      .slot = *sequence.slot,
      .first = first,
      .count = end - first,
      .follows_unread_token = first == sequence.length(),
      .draft = std::move(drafts.guesses),
      .produces_output = end >= sequence.length() && (sequence.samples() || sequence.pools()),
      .scores_prompt = sequence.owes_scores() && end > sequence.scored &&
                       first < sequence.spec.prompt_length - 1};
  if (row.produces_output && sequence.mask) row.grammar_mask = *sequence.mask;
  if (sequence.spec.needs_masks) {
    const auto masks = sequence.guesses.masks.begin();
    row.masks_after_guesses.assign(masks, masks + std::ssize(row.draft));
  }
  row.drafting = drafts.order;
  sequence.guesses.ordered = drafts.order != protocol::DraftOrder();
  tell_news(sequence, row);
  if (row.count > 0) kv_.add_states(sequence, row);
  remember(sequence, row);
  plan.rows.push_back(std::move(row));

  sequence.planned = end;
  sequence.last_step = plan.id;
  ++sequence.rows_in_flight;
}

void StepBuilder::add_looks(const Sequence& sequence, std::vector<LookShape> looks) {
  for (const auto& [view, first_stage, end_stage] : looks) {
    protocol::Look& look =
        plan.rows.back().looks.emplace_back(protocol::Look{view, first_stage, end_stage});
    if (first_stage == 0) look.pixels = *sequence.spec.views[view].pixels;
  }
  step.rows.back().shape.looks = std::move(looks);
}

void StepBuilder::tell_news(Sequence& sequence, protocol::Row& row) {
  const SequenceSpec& spec = sequence.spec;
  if (!sequence.told) {
    plan.records.push_back({.slot = row.slot,
                            .tokens = spec.tokens,
                            .prompt_length = spec.prompt_length,
                            .sampling = spec.sampling,
                            .output = spec.output,
                            .adapter = spec.adapter,
                            .second_segment = spec.second_segment});
    for (const View& view : spec.views) plan.records.back().views.push_back({view.place, view.key});
    sequence.told = {.tokens = sequence.length()};
    const size_t earlier = plan.checks.size();
    kv_.add_checks(sequence, plan.checks);
    step.checks.insert(step.checks.end(), plan.checks.begin() + earlier, plan.checks.end());
  }

  Sequence::Told& told = *sequence.told;
  row.new_tokens.assign(spec.tokens.begin() + told.tokens, spec.tokens.end());
  told.tokens = sequence.length();
  const int32_t end = row.first + row.count + row.drafting.proposals;
  const int32_t lines = std::max(told.lines, kv_.lines_for(end));
  kv_.append_lines(sequence, std::exchange(told.lines, lines), lines, row.new_blocks);
  told.table.append(row.new_blocks);
}

void StepBuilder::remember(const Sequence& sequence, const protocol::Row& row) {
  const SequenceSpec& spec = sequence.spec;
  step.rows.push_back({.sequence = spec.id,
                       .fingerprint = spec.fingerprint,
                       .indivisible = spec.indivisible,
                       .shape = {.slot = row.slot,
                                 .first = row.first,
                                 .count = row.count,
                                 .drafts = static_cast<int32_t>(row.draft.size()),
                                 .prompt_length = spec.prompt_length,
                                 .output = spec.output,
                                 .adapter = spec.adapter,
                                 .logprobs = spec.sampling.logprobs,
                                 .produces_output = row.produces_output,
                                 .scores_prompt = row.scores_prompt,
                                 .greedy = spec.sampling.temperature == 0,
                                 .masked = !row.grammar_mask.empty(),
                                 .state = row.state,
                                 .saves = row.saves,
                                 .drafting = row.drafting},
                       .blocks = sequence.told->table.view(),
                       .draft = row.draft,
                       .prompt_logprobs = spec.sampling.prompt_logprobs});
  for (const View& view : spec.views) step.rows.back().shape.views.push_back(view.place);
}

}  // namespace relight::core
