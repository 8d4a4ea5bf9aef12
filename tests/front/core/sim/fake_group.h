#pragma once

#include <optional>

#include "front/core/replica.h"
#include "tests/front/core/sim/fake_tiers.h"
#include "tests/front/core/sim/fake_worker.h"
#include "tests/front/core/sim/scenario.h"

namespace relight::core::sim {

// The keeper and its workers, to which a scenario's faults happen.
class FakeGroup {
 public:
  FakeGroup(const Scenario& scenario, Replica& replica);

  void start(Time now, protocol::Epoch epoch);
  void stop(Time now, bool discard_memory);
  void send(Time now, const protocol::StepPlan& plan);
  // The workers die with the front. The next one starts from epoch 1.
  void lose_front(bool with_keeper);

  // When it next has something to report, and does.
  std::optional<Time> next_event() const;
  void act(Time now);

  bool has_steps() const { return worker_ && !worker_->queue().empty(); }
  Laggard laggard() const { return {.frozen = frozen_}; }
  int32_t mishaps() const { return mishaps_; }

 private:
  enum class State : uint8_t { kStopped, kLoading, kReady, kBroken, kStopping };

  void finish_loading(Time now);
  void finish_step(Time now);
  Duration time_of(const protocol::StepPlan& plan) const;
  protocol::StepResult run_oldest();
  void kill_workers();
  void lose_memory();
  std::optional<Mishap> mishap_for(const FakeWorker::Step& step);
  void suffer(Time now, Mishap mishap);
  protocol::StepResult garbled(protocol::StepResult result);
  void damage_kv();
  void damage_states();

  const Scenario& scenario_;
  Replica& replica_;
  Random random_;
  KvMemory memory_;
  FakeTiers tiers_{scenario_, memory_};
  std::optional<FakeWorker> worker_;
  std::optional<protocol::StepResult> last_result_;

  State state_ = State::kStopped;
  bool frozen_ = false;
  Time done_at_;
  protocol::Epoch epoch_ = 0;
  int32_t steps_ = 0;
  int32_t steps_with_copies_ = 0;
  int32_t late_decodes_ = 0;  // In this epoch.
  int32_t mishaps_ = 0;
};

}  // namespace relight::core::sim
