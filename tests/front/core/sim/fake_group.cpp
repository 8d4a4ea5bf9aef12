#include "tests/front/core/sim/fake_group.h"

#include <algorithm>
#include <span>
#include <utility>

#include "tests/front/core/sim/require.h"

namespace relight::core::sim {
namespace {

using protocol::FaultCause;

constexpr Duration kReapingTime = std::chrono::milliseconds(5);
constexpr Duration kEmptyStepTime = std::chrono::microseconds(50);
constexpr Duration kLingerTime = std::chrono::milliseconds(2);

std::optional<Mishap> accident_at(const std::vector<Accident>& accidents, int32_t step) {
  const auto found = std::ranges::find(accidents, step, &Accident::step);
  return found == accidents.end() ? std::nullopt : std::optional(found->mishap);
}

bool runs_poison(const FakeWorker::Job& job) {
  const std::span<const Token> known = job.record.tokens;
  const auto run = known.first(std::min<size_t>(known.size(), job.row.first + job.row.count));
  return std::ranges::count(run.subspan(job.row.first), kPoisonToken) > 0;
}

FaultCause cause_of(Mishap mishap) {
  switch (mishap) {
    case Mishap::kKill:
    case Mishap::kDamageKvAndKill:
    case Mishap::kDamageStateAndKill:
      return FaultCause::kKilled;
    case Mishap::kOutOfMemory:
      return FaultCause::kOutOfMemory;
    case Mishap::kLoseKeeper:
      return FaultCause::kKeeperLost;
    case Mishap::kEccError:
      return FaultCause::kDeviceMemory;
    default:
      return FaultCause::kCrash;
  }
}

}  // namespace

FakeGroup::FakeGroup(const Scenario& scenario, Replica& replica)
    : scenario_(scenario), replica_(replica), random_(scenario.seed) {}

void FakeGroup::start(Time now, protocol::Epoch epoch) {
  require(state_ == State::kStopped, "workers were started before the old ones were reaped");
  require(epoch == ++epoch_, "the epoch was not raised");
  state_ = State::kLoading;
  done_at_ = now + scenario_.load_time;
  frozen_ = false;
  late_decodes_ = 0;
}

void FakeGroup::stop(Time now, bool discard_memory) {
  require(state_ != State::kStopped && state_ != State::kStopping, "workers were stopped twice");
  kill_workers();
  if (discard_memory) lose_memory();
  state_ = State::kStopping;
  done_at_ = now + kReapingTime;
}

void FakeGroup::lose_front(bool with_keeper) {
  kill_workers();
  if (with_keeper) lose_memory();
  last_result_.reset();
  state_ = State::kStopped;
  epoch_ = 0;
}

void FakeGroup::kill_workers() {
  // Dying workers may yet finish what they were sent, unheard.
  if (worker_) worker_->doom();
  while (has_steps() && random_.percent(50)) last_result_ = run_oldest();
  if (has_steps() && (!worker_->queue().front().jobs.empty() || random_.percent(50))) {
    tiers_.before_rows();
    worker_->tear_oldest();
  }
  tiers_.on_death();
  worker_.reset();
}

void FakeGroup::lose_memory() {
  memory_.clear();
  tiers_.lose_memory();
}

protocol::StepResult FakeGroup::run_oldest() {
  tiers_.before_rows();
  protocol::StepResult result = worker_->run_oldest();
  result.copies = tiers_.after_rows();
  return result;
}

Duration FakeGroup::time_of(const protocol::StepPlan& plan) const {
  if (!plan.rows.empty()) return scenario_.step_time;
  return plan.cache.lingers ? kLingerTime : kEmptyStepTime;
}

void FakeGroup::send(Time now, const protocol::StepPlan& plan) {
  require(worker_ && plan.epoch == epoch_, "a plan was sent to workers that are not ready");
  if (!has_steps()) done_at_ = now + time_of(plan);
  worker_->accept(plan);
  tiers_.on_plan(plan);
}

std::optional<Time> FakeGroup::next_event() const {
  const bool busy = state_ == State::kLoading || state_ == State::kStopping ||
                    (state_ == State::kReady && has_steps());
  return busy ? std::optional(done_at_) : std::nullopt;
}

void FakeGroup::act(Time now) {
  if (!next_event()) return;
  if (now < done_at_) {
    if (state_ != State::kStopping) replica_.on_progress(now);
  } else if (state_ == State::kStopping) {
    state_ = State::kStopped;
    replica_.on_stopped(now);
  } else if (state_ == State::kLoading) {
    finish_loading(now);
  } else {
    finish_step(now);
  }
}

void FakeGroup::finish_loading(Time now) {
  const auto start = static_cast<int32_t>(epoch_) - 1;
  if (const auto mishap = accident_at(scenario_.faults.while_loading, start)) {
    suffer(now, *mishap);
    return;
  }
  WorkersReady ready = scenario_.workers;
  ready.kv_survived = !memory_.empty();
  ready.inventory = tiers_.inventory();
  memory_.resize(size_t{1} * ready.blocks * scenario_.config.block_size);
  worker_.emplace(scenario_.config, scenario_.workers, memory_, scenario_.clock);
  state_ = State::kReady;
  replica_.on_ready(now, ready);
  if (last_result_) replica_.on_result(now, *last_result_);  // Late, from an older epoch.
}

void FakeGroup::finish_step(Time now) {
  const FakeWorker::Step& step = worker_->queue().front();
  std::optional<Mishap> mishap = mishap_for(step);
  // What strikes from outside is as likely to find a step in its draft as in the model.
  if (step.runs_draft() &&
      (!mishap || (cause_of(*mishap) == FaultCause::kKilled && random_.percent(50)))) {
    replica_.on_drafting(step.plan.id, 0);
    if (!mishap) mishap = scenario_.faults.in_draft;
  }
  if (mishap) {
    suffer(now, *mishap);
    return;
  }
  last_result_ = run_oldest();
  if (has_steps()) done_at_ = now + time_of(worker_->queue().front().plan);
  replica_.on_result(now, *last_result_);
}

std::optional<Mishap> FakeGroup::mishap_for(const FakeWorker::Step& step) {
  if (tiers_.is_copying()) {
    if (auto mishap = accident_at(scenario_.faults.in_copies, steps_with_copies_++)) return mishap;
  }
  if (step.jobs.empty()) return std::nullopt;
  const Faults& faults = scenario_.faults;
  const int32_t index = steps_++;
  const auto decodes_late = [&](const FakeWorker::Job& job) {
    return job.row.count == 1 && job.row.first >= *faults.crash_decoding_past;
  };

  if (faults.device_dies_at_step && index >= *faults.device_dies_at_step) return Mishap::kCrash;
  if (const auto mishap = accident_at(faults.accidents, index)) return mishap;
  if (std::ranges::any_of(step.jobs, runs_poison)) return faults.on_poison;
  if (faults.fail_above_tokens && step.tokens() > *faults.fail_above_tokens) {
    return faults.above_tokens;
  }
  if (faults.crash_with_graphs && step.plan.allow_graphs) return Mishap::kCrash;
  if (faults.crash_decoding_past && std::ranges::any_of(step.jobs, decodes_late) &&
      ++late_decodes_ > 1) {
    return Mishap::kCrash;
  }
  return std::nullopt;
}

void FakeGroup::suffer(Time now, Mishap mishap) {
  ++mishaps_;
  state_ = State::kBroken;
  frozen_ = mishap == Mishap::kFreeze;
  if (mishap == Mishap::kHang || frozen_) return;
  if (mishap == Mishap::kGarbage && has_steps()) {
    replica_.on_result(now, garbled(run_oldest()));
    return;
  }
  if (mishap == Mishap::kDamageKvAndKill) damage_kv();
  if (mishap == Mishap::kDamageStateAndKill && has_steps()) damage_states();
  if (mishap == Mishap::kEccError) {
    for (KvSlot& slot : memory_) slot.checksum = ++slot.value;  // Past what checksums can find.
  }
  if (mishap == Mishap::kLoseKeeper) {
    worker_.reset();
    lose_memory();
  }
  replica_.on_fault(now, {.cause = cause_of(mishap)});
}

protocol::StepResult FakeGroup::garbled(protocol::StepResult result) {
  protocol::RowResult& row = result.rows[random_.between(0, std::ssize(result.rows) - 1)];
  switch (random_.between(0, row.finite ? 6 : 2)) {
    case 0:
      ++result.id;
      break;
    case 1:
      result.rows.pop_back();
      break;
    case 2:
      result.damaged_blocks.push_back(scenario_.workers.blocks);
      break;
    case 3:
      row.tokens = {{.token = random_.percent(50) ? kVocabulary : -1}};
      break;
    case 4:
      row.tokens.insert(row.tokens.begin(), 8, {});
      break;
    case 5:
      row.prompt_scores.emplace_back();
      break;
    default:
      row.embedding.push_back(0);
  }
  return result;
}

void FakeGroup::damage_states() {
  for (const FakeWorker::Job& job : worker_->queue().front().jobs) {
    if (job.row.state.empty()) continue;
    ++memory_[size_t{1} * job.row.state.back() * scenario_.config.block_size].value;
  }
}

void FakeGroup::damage_kv() {
  const int32_t share = random_.percent(50) ? 3 : 40;
  for (KvSlot& slot : memory_) slot.value += random_.percent(share);
  tiers_.damage_host(share);
}

}  // namespace relight::core::sim
