#include "worker/loop/step_loop.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace relight::worker {
namespace {

using namespace std::chrono_literals;

// While the device runs one step and there is room for another, both are watched in turn.
constexpr Duration kDevicePollPeriod = 20us;
// Several times what the front takes to answer a result with the next plan.
constexpr Duration kPlanSpinTime = 500us;
// With no plan for this long, the replica has probably run out of requests.
constexpr Duration kIdleTime = 10ms;

bool has_looks(const protocol::StepPlan& plan) {
  return std::ranges::any_of(plan.rows, [](const auto& row) { return !row.looks.empty(); });
}

}  // namespace

Result<void> StepLoop::run() {
  const size_t depth = parts_.limits.overlaps_steps ? 2 : 1;
  while (true) {
    if (launched_.empty()) {
      if (parts_.may_spin) spin_until_order();
      work_until_order();
      TRY(obey(TRY(parts_.front.await<protocol::ToWorker>())));
    } else if (launched_.size() == depth || !parts_.front.is_open() || parts_.steps.can_collect()) {
      TRY(answer_oldest());
    } else if (parts_.front.wait(kDevicePollPeriod)) {
      if (auto order = TRY(parts_.front.receive<protocol::ToWorker>())) {
        TRY(obey(*std::move(order)));
      }
    }
  }
}

// This spares the CPU a sleep between steps. Yielding lets the front, which may have no other CPU,
// do its work now instead of interrupting the next step.
void StepLoop::spin_until_order() const {
  const Time end = Time::clock::now() + kPlanSpinTime;
  while (!parts_.front.wait(Duration::zero()) && Time::clock::now() < end) {
    std::this_thread::yield();
  }
}

void StepLoop::work_until_order() const {
  Duration patience = kIdleTime;
  const auto work_ahead = [&] {
    return parts_.steps.work_ahead() || (parts_.tiers != nullptr && parts_.tiers->work_ahead());
  };
  while (!parts_.front.wait(patience) && work_ahead()) patience = {};
}

Result<void> StepLoop::obey(protocol::ToWorker order) {
  if (auto* plan = std::get_if<protocol::StepPlan>(&order)) return launch(std::move(*plan));
  TRY(answer_all());
  if (const auto* kept = std::get_if<protocol::KeepAdapters>(&order)) {
    std::erase_if(parts_.adapters, [&](auto id) { return std::ranges::count(kept->ids, id) == 0; });
    return parts_.model.keep_adapters(kept->ids);
  }
  add_adapter(std::get<protocol::Adapter>(order));
  return {};
}

Result<void> StepLoop::launch(protocol::StepPlan plan) {
  TRY(slots_.apply(plan));
  if (parts_.tiers != nullptr) TRY(parts_.tiers->obey(std::move(plan.cache)));
  std::vector<protocol::BlockId> damaged = TRY(check_blocks(plan));
  const bool looks = has_looks(plan);
  if (looks) TRY(answer_all());  // A tower would hold back the answer to an earlier step.
  launched_.push_back({Step(std::move(plan), slots_, parts_.adapters), std::move(damaged)});

  const backend::Batch batch = launched_.back().step.batch();
  TRY(parts_.injector.before(batch, parts_.steps, parts_.caches, parts_.limits.block_size, looks));
  if (parts_.gallery != nullptr) TRY(parts_.gallery->obey(launched_.back().step.plan(), slots_));
  if (batch.tokens.empty()) return answer_all();
  TRY(parts_.steps.prepare(batch));
  parts_.steps.run([&] { parts_.model.forward(); });
  // Drafting needs this step's samples, and its rows before another step replaces them.
  if (Drafting::is_ordered(launched_.back().step.plan())) return answer_all();
  return {};
}

Result<std::vector<protocol::BlockId>> StepLoop::check_blocks(const protocol::StepPlan& plan) {
  if (plan.checks.empty()) return std::vector<protocol::BlockId>();
  TRY(answer_all());
  return parts_.caches.find_damaged(plan.checks);
}

Result<void> StepLoop::answer_oldest() {
  Launched& oldest = launched_.front();
  backend::BatchOutput output;
  if (!oldest.step.batch().tokens.empty()) output = TRY(parts_.steps.collect());
  parts_.model.finish_pooling(oldest.step.batch().sequences, output.embeddings);
  protocol::StepResult result = oldest.step.finish(std::move(output));
  result.damaged_blocks = std::move(oldest.damaged_blocks);
  if (parts_.drafting) TRY(draft(oldest, result));
  if (parts_.tiers != nullptr) result.copies = TRY(parts_.tiers->report());
  parts_.front.send(protocol::FromWorker{std::move(result)});
  parts_.progress.advance();
  launched_.pop_front();
  return {};
}

Result<void> StepLoop::draft(const Launched& launched, protocol::StepResult& result) {
  const protocol::StepPlan& plan = launched.step.plan();
  if (launched.step.tokens() == 0) return {};
  const Duration took = Time::clock::now() - std::max(launched.began, answered_at_);
  result.passes = {{launched.step.tokens(), static_cast<float>(to_seconds(took))}};
  if (Drafting::is_ordered(plan)) {
    Drafting& drafting = *parts_.drafting;
    if (drafting.leads()) parts_.front.send(protocol::FromWorker{protocol::DraftingBegun{plan.id}});
    drafting.begin(plan, slots_, result);
    TRY(parts_.injector.before_drafting(parts_.steps));
    TRY(drafting.run(plan, result));
  }
  // A worker's first step, and one that runs a tower, say nothing of the usual.
  const bool is_first = std::exchange(answered_at_, Time::clock::now()) == Time();
  if (is_first || has_looks(plan)) result.passes.clear();
  return {};
}

Result<void> StepLoop::answer_all() {
  while (!launched_.empty()) TRY(answer_oldest());
  return {};
}

void StepLoop::add_adapter(const protocol::Adapter& adapter) {
  if (!parts_.adapters.contains(adapter.id)) {
    const Result<void> loaded = parts_.load_adapter(adapter);
    if (!loaded) {
      return parts_.front.send(
          protocol::FromWorker{protocol::AdapterFailed{adapter.id, loaded.error()}});
    }
    parts_.adapters.insert(adapter.id);
  }
  parts_.front.send(protocol::FromWorker{protocol::AdapterAdded{adapter.id}});
}

}  // namespace relight::worker
