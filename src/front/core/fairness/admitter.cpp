#include "front/core/fairness/admitter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "front/core/fairness/victims.h"

namespace relight::core {
namespace {

// Admission looks past this many of a tenant's sequences that cannot start yet.
constexpr int32_t kMaxSkipped = 256;
// After this many steps, a sequence that waits for room for its adapter is no longer overtaken.
constexpr int32_t kAdapterPatience = 128;

}  // namespace

void announce(const Planner::Context& context, Sequence& sequence) {
  if (std::exchange(sequence.has_run, true)) return;
  context.events.emplace_back(
      event::Scheduled{.id = sequence.id(), .cached_tokens = sequence.computed});
  if (!context.config.prefix_caching) return;
  const int32_t on_device = sequence.computed - sequence.holdings.restored;
  context.totals.prefix_queries += sequence.length();
  context.totals.prefix_hits += on_device;
  context.totals.lost_prefix_hits += sequence.missed;
  if (!context.config.tiers.keeps_evicted) return;
  context.kv.tiers().totals().prefix_queries += sequence.length() - on_device;
  context.kv.tiers().totals().prefix_hits += sequence.holdings.restored;
}

Admitter::Admitter(const Planner::Context& context, const StepPolicy& policy, bool steps_in_flight,
                   Wanted wanted)
    : context_(context),
      roster_(context.roster),
      policy_(policy),
      steps_in_flight_(steps_in_flight),
      wanted_(wanted),
      adapters_(context.config.max_loras) {}

bool Admitter::admit() {
  Parties& parties = roster_.parties();
  if (!parties.anyone_waits()) return true;
  parties.count_blocks(roster_.running());
  for (auto& [id, tenant] : parties.tenants()) {
    if (!tenant.in_turn.empty()) lines_.push_back({.tenant = &tenant});
  }
  std::ranges::sort(lines_, {}, &Line::tenant);
  for (Sequence* sequence : roster_.running()) count(*sequence);

  while (Line* line = must_drain_ ? nullptr : next_line()) {
    Sequence& sequence = *next_in(*line);
    const bool overtakes = line->stage == Line::Stage::kOvertaking || allowance_;
    const int32_t blocks = context_.kv.blocks_for(sequence);
    if (must_wait(*line, sequence)) {
      parties.dequeue(sequence);
      set_aside_.push_back(&sequence);
      if (++line->skipped == kMaxSkipped) line->stage = Line::Stage::kClosed;
    } else if ((!allowance_ || overtakers_blocks_ + blocks <= *allowance_) && start(sequence)) {
      on_started(sequence, overtakes);
    } else {
      on_blocked(*line, sequence);
    }
  }
  for (Sequence* sequence : set_aside_) parties.enqueue(*sequence);
  return !must_drain_;
}

void Admitter::count(Sequence& running) {
  if (running.paused) return;
  adapters_.add(running.spec.adapter);
  if (running.overtook) overtakers_blocks_ += holding_of(running).blocks;
  if (running.computed < running.length() - 1 && policy_.includes(running.id())) {
    prefilling_.push_back(&running);
  }

  const auto line = std::ranges::lower_bound(lines_, &tenant_of(running), {}, &Line::tenant);
  if (line == lines_.end() || line->tenant != &tenant_of(running)) return;
  line->has_adapter |= running.spec.adapter != protocol::kNoAdapter;
  (running.overtook ? line->overtakers_backlog : line->backlog) += wanted_(running);
  if (!running.overtook) {
    line->longest = std::max<int64_t>(
        line->longest, running.length() - running.planned + running.request->waiting_tokens);
  }
}

Admitter::Line* Admitter::next_line() {
  Line* first = nullptr;
  std::pair<double, SequenceId> least;
  for (Line& line : lines_) {
    const Sequence* next = next_in(line);
    if (next == nullptr) continue;
    const std::pair rank(roster_.capacity().share(*line.tenant, line.tenant->held), next->id());
    if (first != nullptr && least < rank) continue;
    first = &line;
    least = rank;
  }
  return first;
}

Sequence* Admitter::next_in(Line& line) const {
  const TenantParty& tenant = *line.tenant;
  if (tenant.in_turn.empty() || line.stage == Line::Stage::kClosed) return nullptr;
  if (line.backlog >= policy_.token_limit) line.stage = Line::Stage::kOvertaking;
  if (line.stage == Line::Stage::kInTurn) return *(*tenant.in_turn.begin())->waiting.begin();

  // Among requests of much the same length, overtaking would only make all of them late.
  const RequestParty& shortest = **tenant.by_length.begin();
  const bool overtakes =
      2 * shortest.waiting_tokens <= line.longest && line.overtakers_backlog < policy_.token_limit;
  return overtakes ? *shortest.waiting.begin() : nullptr;
}

bool Admitter::must_wait(Line& line, Sequence& sequence) {
  // Each tenant may run one adapter, if need be by taking turns with the others'.
  const protocol::AdapterId adapter = sequence.spec.adapter;
  if (adapter != protocol::kNoAdapter &&
      (line.adapters_closed || (line.has_adapter && !adapters_.fits(adapter)))) {
    line.adapters_closed |= ++sequence.times_passed_over > kAdapterPatience;
    return true;
  }
  return policy_.features && std::ranges::any_of(prefilling_, [&](Sequence* other) {
           return context_.kv.is_computing_for(*other, sequence);
         });
}

bool Admitter::start(Sequence& sequence) {
  do {
    if (roster_.admit(sequence, policy_.features)) return true;
  } while (roster_.preempt_paused());

  const std::vector<Sequence*> victims = victims_for(sequence);
  must_drain_ = steps_in_flight_ && !victims.empty();
  if (must_drain_) return false;
  for (Sequence* victim : victims) {
    std::erase(prefilling_, victim);
    if (victim->overtook) overtakers_blocks_ -= holding_of(*victim).blocks;
    roster_.preempt(*victim);
    if (roster_.admit(sequence, policy_.features)) return true;
  }
  return false;
}

// None, unless they would make room enough.
std::vector<Sequence*> Admitter::victims_for(Sequence& sequence) {
  const Capacity capacity = roster_.capacity();
  const Holding need{.slots = 1, .blocks = context_.kv.blocks_for(sequence)};
  Claim claim(sequence, need, roster_.running(), capacity);
  const auto suffice = [&] {
    return roster_.would_admit(sequence, policy_.features, claim.victims());
  };
  while (claim.extend()) {
    if (std::has_single_bit(claim.victims().size()) && suffice()) return claim.victims();
  }
  return !claim.victims().empty() && suffice() ? claim.victims() : std::vector<Sequence*>();
}

void Admitter::on_started(Sequence& sequence, bool overtook) {
  sequence.overtook = overtook;
  count(sequence);
  if (!sequence.is_restoring()) announce(context_, sequence);
}

void Admitter::on_blocked(Line& line, const Sequence& sequence) {
  if (line.stage == Line::Stage::kOvertaking) {
    line.stage = Line::Stage::kClosed;
    return;
  }
  line.stage = Line::Stage::kOvertaking;
  line.longest = std::max<int64_t>(line.longest, sequence.length());
  if (allowance_ || !roster_.has_free_slot()) return;
  // Others may use as much as it needs, so long as it fits beside them once the rest have ended.
  const int32_t need = context_.kv.blocks_for(sequence);
  allowance_ = std::min(need, context_.kv.blocks() - need);
}

}  // namespace relight::core
