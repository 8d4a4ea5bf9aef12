#include "worker/loop/steps/drafting.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "common/base/clock.h"
#include "worker/loop/steps/step.h"

namespace relight::worker {

struct Drafting::Pass {
  std::vector<Token> tokens;
  std::vector<backend::SequenceSpan> spans;
  std::vector<backend::Draw> draws;
  std::deque<SamplingParams> params;
  std::deque<std::vector<backend::LogitEdit>> edits;

  void add_span(const Lane& lane, int32_t first, int32_t count, int32_t shift) {
    spans.push_back({.slot = lane.row->slot,
                     .first_row = static_cast<int32_t>(tokens.size()),
                     .count = count,
                     .first_position = first,
                     .blocks = lane.sequence->blocks()});
    for (int32_t i = 0; i < count; ++i) tokens.push_back(lane.token_at(first + i + shift));
  }

  backend::Batch batch(bool allow_graphs) const {
    return {.tokens = tokens,
            .sequences = spans,
            .draws = draws,
            .allow_graphs = allow_graphs,
            .is_draft = true};
  }
};

// Past a wrong guess, or the end of what is only scored, any token will do: nothing reads its KV.
Token Drafting::Lane::token_at(int32_t position) const {
  if (position < sequence->length()) return sequence->record().tokens[position];
  return position >= first_sample && position < end() ? fresh[position - first_sample] : 0;
}

bool Drafting::Lane::has_stopped() const {
  const std::vector<Token>& stops = sequence->record().sampling.stop_tokens;
  return std::ranges::find_first_of(fresh, stops) != fresh.end();
}

bool Drafting::is_ordered(const protocol::StepPlan& plan) {
  return std::ranges::any_of(plan.rows, [&](const protocol::Row& row) {
    return (plan.feeds_head && row.count > 0) || row.drafting != protocol::DraftOrder();
  });
}

void Drafting::begin(const protocol::StepPlan& plan, const SlotTable& slots,
                     const protocol::StepResult& result) {
  // A row's samples are some of its guesses and one more token, so two numbers tell them.
  std::vector<Token> outcomes;
  for (const protocol::RowResult& row : result.rows) {
    outcomes.push_back(static_cast<Token>(row.tokens.size()));
    outcomes.push_back(row.tokens.empty() ? 0 : row.tokens.back().token);
  }
  share(outcomes);

  lanes_.clear();
  int32_t first_row = 0;
  for (size_t i = 0; i < plan.rows.size(); ++i) {
    const protocol::Row& row = plan.rows[i];
    Lane lane{.row = &row,
              .sequence = &slots[row.slot],
              .first_sample = row.first + row.count - static_cast<int32_t>(row.draft.size()),
              .samples = outcomes[2 * i]};
    if (lane.samples > 0) {
      lane.fresh.assign(row.draft.begin(), row.draft.begin() + lane.samples - 1);
      lane.fresh.push_back(outcomes[2 * i + 1]);
      if (!lane.has_stopped()) aim(lane, first_row);
    }
    lanes_.push_back(std::move(lane));
    first_row += row.count;
  }
}

void Drafting::aim(Lane& lane, int32_t first_row) const {
  const protocol::DraftOrder& order = lane.row->drafting;
  const int32_t last = lane.end() - 1 - shift_;
  if (shift_ == 0) {
    lane.next = std::min(order.first, last);
    lane.count = std::min(order.count, lane.end() - lane.next);
  } else if (order.proposals > 0) {
    lane.next = last;
    lane.count = 1;
    lane.origin = first_row + last - lane.row->first;
  }
}

Result<void> Drafting::run(const protocol::StepPlan& plan, protocol::StepResult& result) {
  Time began = Time::clock::now();
  const auto lap = [&] {
    const Time earlier = std::exchange(began, Time::clock::now());
    return static_cast<float>(to_seconds(began - earlier));
  };
  if (plan.feeds_head) {
    TRY(absorb());
    result.passes.front().seconds += lap();  // No choice of the front's would save it.
  }
  for (bool is_first = true; std::ranges::any_of(lanes_, &Lane::count); is_first = false) {
    // A head picks rows by numbers that a graph would freeze.
    const int32_t tokens = TRY(propose(is_first, plan.allow_graphs && shift_ == 0));
    result.passes.push_back({tokens, lap()});
  }
  for (size_t i = 0; i < lanes_.size(); ++i) {
    result.rows[i].proposals.assign(lanes_[i].fresh.begin() + lanes_[i].samples,
                                    lanes_[i].fresh.end());
  }
  return {};
}

Result<void> Drafting::absorb() {
  Pass pass;
  for (const Lane& lane : lanes_) {
    if (lane.row->count > 0) pass.add_span(lane, lane.row->first, lane.row->count, shift_);
  }
  TRY(parts_.steps.prepare(pass.batch(/*allow_graphs=*/false)));
  parts_.steps.run([&] { parts_.network.absorb(parts_.operations); });
  TRY(parts_.steps.collect());
  return {};
}

Result<int32_t> Drafting::propose(bool is_first, bool allow_graphs) {
  Pass pass;
  std::vector<int32_t> origins;
  std::vector<Lane*> drawing;
  for (Lane& lane : lanes_) {
    if (lane.count == 0) continue;
    origins.push_back(std::exchange(lane.origin, static_cast<int32_t>(pass.tokens.size())));
    pass.add_span(lane, lane.next, lane.count, shift_);
    lane.next += std::exchange(lane.count, 0);
    if (lane.next + shift_ < lane.end() || lane.guesses() == lane.row->drafting.proposals) continue;
    add_draw(pass, lane);
    drawing.push_back(&lane);
  }
  TRY(parts_.steps.prepare(pass.batch(allow_graphs)));
  parts_.steps.run([&] { parts_.network.propose(parts_.operations, {is_first, origins}); });
  const backend::BatchOutput output = TRY(parts_.steps.collect());

  std::vector<Token> guesses(drawing.size(), kNoToken);
  for (size_t i = 0; i < output.drawn.size(); ++i) {
    if (output.drawn[i].finite) guesses[i] = parts_.network.token_of(output.drawn[i].scored.token);
  }
  share(guesses);
  for (size_t i = 0; i < drawing.size(); ++i) {
    Lane& lane = *drawing[i];
    if (guesses[i] == kNoToken) continue;
    lane.fresh.push_back(guesses[i]);
    if (lane.guesses() < lane.row->drafting.proposals && !lane.has_stopped()) lane.count = 1;
  }
  return static_cast<int32_t>(pass.tokens.size());
}

// As the model will draw it, so far as that is known: the grammar's mask is not.
void Drafting::add_draw(Pass& pass, const Lane& lane) const {
  const SamplingParams& own = lane.sequence->record().sampling;
  pass.params.push_back({.temperature = parts_.config.samples ? own.temperature : 0,
                         .top_p = own.top_p,
                         .top_k = own.top_k,
                         .min_p = own.min_p,
                         .presence_penalty = own.presence_penalty,
                         .frequency_penalty = own.frequency_penalty,
                         .repetition_penalty = own.repetition_penalty});
  backend::Draw draw{.row = static_cast<int32_t>(pass.tokens.size()) - 1,
                     .slot = lane.row->slot,
                     .params = &pass.params.back(),
                     .uniform = uniform_at(own.seed, lane.end())};
  if (parts_.network.has_whole_vocabulary()) {
    draw.allowed_mask = lane.sequence->allowed_mask();
    draw.edits = lane.sequence->edits_after(lane.fresh, pass.edits.emplace_back());
  }
  pass.draws.push_back(draw);
}

void Drafting::share(std::vector<Token>& tokens) const {
  if (parts_.grid.tensor_ranks == 1 || tokens.empty()) return;
  std::vector<Token> all(tokens.size() * parts_.grid.tensor_ranks);
  parts_.peers->all_gather(std::as_bytes(std::span(tokens)),
                           std::as_writable_bytes(std::span(all)));
  std::copy_n(all.begin(), tokens.size(), tokens.begin());
}

}  // namespace relight::worker
