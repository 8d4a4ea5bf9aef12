#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "front/core/events.h"
#include "front/core/sequence_spec.h"
#include "front/fleet/replica_runner.h"
#include "front/telemetry/fault_journal.h"

namespace relight::engine {

// Hears what becomes of a sequence. It may add and remove sequences meanwhile.
class SequenceListener {
 public:
  virtual const std::string& request_id() const = 0;
  virtual void on_scheduled(int32_t replica, int32_t cached_tokens) = 0;
  virtual void on_output(core::event::Output output) = 0;
  // Its workers have failed. Faults are numbered from 1.
  virtual void on_fault(uint64_t number) = 0;
  virtual void on_failed(const Error& error) = 0;

 protected:
  ~SequenceListener() = default;
};

// All the replicas as one place to run sequences. It chooses a replica for each, and moves them off
// one that stays down. An id whose sequence has finished, failed or been removed is ignored.
class Fleet {
 public:
  Fleet(std::vector<ReplicaRunner> runners, FaultJournal& journal);

  // Gives the spec its id.
  core::SequenceId add(core::SequenceSpec spec, SequenceListener& listener);
  void remove(core::SequenceId id);
  // Removes it, and tells its listener why.
  void fail(core::SequenceId id, const Error& error);
  void set_mask(core::SequenceId id, TokenMask mask, std::vector<TokenMask> after_guesses);
  void set_paused(core::SequenceId id, bool paused);

  bool is_known_culprit(uint64_t fingerprint) const;

  // `done` is called once every replica that serves has the adapter, or one cannot load it.
  void load_adapter(AdapterRef adapter, std::function<void(Result<void>)> done);
  void abandon_adapter_loads(const Error& error);

  // Takes in what the workers have reported, and tells the listeners.
  void absorb(Time now);
  // Checks deadlines and sends the next steps.
  void advance(Time now);
  // Whether `absorb` should be called again without waiting for the workers.
  bool has_news() const { return std::ranges::any_of(runners_, &ReplicaRunner::has_news); }

  // Has the replicas write their caches to --kv-cache-dir, as `absorb` and `advance` are called.
  void save_caches();
  bool is_saving_caches() const;

  // Why nothing can be served any more.
  std::optional<Error> failure() const;
  const std::vector<ReplicaRunner>& runners() const { return runners_; }

 private:
  struct Placement {
    SequenceListener* listener = nullptr;
    ReplicaRunner* runner = nullptr;
    // Kept for the next replica, if there is more than one.
    std::optional<TokenMask> unused_mask;
    bool paused = false;
  };

  struct AdapterLoad {
    AdapterRef adapter;
    std::function<void(Result<void>)> done;
    int32_t faults = 0;
  };

  ReplicaRunner& choose(const core::SequenceSpec& spec);
  // Whether it has stayed down while others serve, so that nothing should wait for it.
  bool is_set_aside(const ReplicaRunner& runner) const;
  void evacuate(ReplicaRunner& from);
  void dispatch(ReplicaRunner& from, std::vector<core::Event> events);
  void on_output(core::event::Output output);
  void on_fault(ReplicaRunner& from, const core::event::FaultSeen& seen);
  void on_gave_up(ReplicaRunner& from, const Error& error);
  std::optional<Result<void>> outcome_of(const AdapterLoad& load) const;
  void settle_adapter_loads();

  std::vector<ReplicaRunner> runners_;
  FaultJournal& journal_;
  std::unordered_map<core::SequenceId, Placement> placements_;
  std::vector<AdapterLoad> adapter_loads_;
  core::SequenceId last_id_ = 0;
  uint64_t faults_ = 0;
  Time now_;
  size_t replicas_lost_ = 0;
  std::optional<Error> failure_;
};

}  // namespace relight::engine
