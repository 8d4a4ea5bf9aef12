#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "front/core/cache/kv_cache.h"
#include "front/core/fairness/parties.h"
#include "front/core/fairness/victims.h"
#include "front/core/replica.h"
#include "front/core/sequence.h"

namespace relight::core {

// Owns the sequences, and knows which run and which wait. One that runs has a slot and blocks.
class Roster {
 public:
  Roster(const ReplicaConfig& config, KvCache& kv, ReplicaStats& totals);

  void add(SequenceSpec spec);
  Sequence* find(SequenceId id);
  SequenceSpec remove(Sequence& sequence);
  void set_paused(Sequence& sequence, bool paused);

  const std::map<SequenceId, Sequence>& all() const { return sequences_; }
  // By priority, and then by age.
  const std::vector<Sequence*>& running() const { return running_; }
  // Those that wait are queued here, unless they are paused.
  Parties& parties() { return parties_; }
  Capacity capacity() const { return {{.slots = config_.max_num_seqs, .blocks = kv_.blocks()}}; }

  bool has_free_slot() const { return !free_slots_.empty(); }
  // False if there is no room for it.
  bool admit(Sequence& sequence, bool reuse_prefix);
  // Whether there would be, with these preempted and others still running.
  bool would_admit(Sequence& sequence, bool reuse_prefix, std::span<Sequence* const> without) const;
  // It waits again, with nothing computed.
  void requeue(Sequence& sequence);
  void preempt(Sequence& sequence);
  // False if no paused sequence has anything to give up.
  bool preempt_paused();
  // Forgets its KV from this line on, which must be 0 unless the cache only grows.
  void roll_back(Sequence& sequence, int32_t line);

  // Frees the slots and blocks that were given up while this step, or an earlier one, named them.
  void on_step_over(protocol::StepId step);

 private:
  struct Surrender {
    protocol::StepId last_step = 0;
    std::optional<protocol::Slot> slot;
    std::vector<Entry> entries;
  };

  void stop_running(Sequence& sequence);
  void give_up(Surrender surrender);

  const ReplicaConfig& config_;
  KvCache& kv_;
  ReplicaStats& totals_;

  std::map<SequenceId, Sequence> sequences_;
  std::vector<Sequence*> running_;
  Parties parties_;
  std::vector<protocol::Slot> free_slots_;
  std::vector<Surrender> given_up_;
  protocol::StepId last_step_over_ = 0;
};

}  // namespace relight::core
