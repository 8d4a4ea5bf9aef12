#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/cache_shape.h"
#include "common/base/clock.h"
#include "common/base/draft_method.h"
#include "common/protocol/fault.h"
#include "common/protocol/step.h"
#include "front/core/events.h"
#include "front/core/sequence_spec.h"
#include "front/core/tiers/tier_config.h"

namespace relight::core {

struct Speculation {
  int32_t max_draft_tokens = 0;  // 0 is off.
  int32_t min_ngram = 0;
  int32_t max_ngram = 0;
  int32_t max_step_tokens = 32;  // N-grams fill a step to this size, so a large batch has none.
  DraftMethod method = DraftMethod::kNgram;
  int32_t max_length = std::numeric_limits<int32_t>::max();  // That a network can guess within.
  std::vector<DraftsForBatch> per_batch_size;                // It overrides the pacing.
};

struct ReplicaConfig {
  int32_t vocabulary = 0;
  int32_t embedding_size = 0;
  bool embeds_each_token = false;
  int32_t block_size = 16;
  int32_t max_num_seqs = 0;
  int32_t max_num_batched_tokens = 0;
  int32_t long_prefill_token_threshold = 0;  // The most that one row gets in a step; 0 is no limit.
  int32_t max_loras = 0;                     // Distinct adapters in a step.
  int32_t pipeline_stages = 1;               // That many steps may be in flight, on disjoint rows.
  bool uses_kv = true;                       // An encoder does not.
  bool prefix_caching = true;
  bool priority_policy = false;
  Speculation speculation;
  TierPolicy tiers;
  TowerShape tower;
  int64_t gallery_bytes = 0;  // For each worker's views. The largest fits.
  uint64_t hash_seed = 0;     // Secret, so that no client can aim at another's cached prefix.

  Duration hang_timeout{};
  Duration recovery_timeout{};
};

// What is known only once the workers have loaded. After the first epoch, only `kv_survived` is
// read.
struct WorkersReady {
  int32_t blocks = 0;
  int32_t max_model_len = 0;
  bool overlaps_steps = false;
  bool kv_survived = false;
  CacheShape cache = CacheShape::plain();
  int64_t bytes_per_block = 0;  // Of all ranks together.
  protocol::Inventory inventory;
};

// The rank that the others are waiting for, which is named if the group turns out to hang.
struct Laggard {
  int32_t rank = 0;
  bool frozen = false;  // From outside, as by SIGSTOP or a cut link, so no request is to blame.
};

enum class Phase : uint8_t { kStarting, kServing, kRecovering, kFailed };

struct ReplicaStats {
  Phase phase = Phase::kStarting;
  Time phase_began;
  protocol::Epoch epoch = 0;

  int32_t running = 0;
  int32_t waiting = 0;
  int32_t swapped = 0;  // Preempted with host memory to go to, and not yet back.
  int32_t blocks = 0;
  int32_t blocks_in_use = 0;  // Cached blocks that no sequence holds are free.

  // Degraded: a fault that needs load has shrunk the steps, or turned features off.
  int32_t step_token_limit = 0;
  bool features_off = false;
  bool degraded = false;
  bool drafts_off = false;  // For good, since the draft network has crashed workers.

  // Totals since the start.
  uint64_t preemptions = 0;
  uint64_t prefix_queries = 0;  // In tokens.
  uint64_t prefix_hits = 0;
  uint64_t lost_prefix_hits = 0;   // For want of a snapshot or a window.
  uint64_t recomputed_tokens = 0;  // Because of faults.
  uint64_t damaged_blocks = 0;
  uint64_t tower_runs = 0;  // Views that a tower began on, since no cache had them.
  uint64_t culprits = 0;
  uint64_t drafts = 0;
  uint64_t draft_tokens = 0;
  uint64_t accepted_draft_tokens = 0;

  TierStats tiers;
};

// What one sequence holds and waits for, so that the simulator can judge fairness and memory.
struct SequenceAccount {
  SequenceId id = 0;
  bool running = false;
  bool restoring = false;
  int32_t length = 0;
  int32_t computed = 0;
  int32_t blocks = 0;
  int32_t needs = 0;  // Blocks, to be admitted with no prefix hit.
  int64_t bytes = 0;  // Of the front's memory.
};

// What a request that kills workers is told, and its retries.
Error culprit_error();

// The scheduler and supervisor of one worker group: a state machine with no I/O, clock or thread.
// The caller reports what happened, then calls `advance` and carries out what it returns.
class Replica {
 public:
  explicit Replica(const ReplicaConfig& config);
  Replica(Replica&&) noexcept;
  Replica& operator=(Replica&&) noexcept;
  ~Replica();

  // Sequences. An id that has left the replica is ignored.

  void add(SequenceSpec spec);
  // Cancelled, or ended by the engine. Nothing more is reported of it.
  void remove(SequenceId id);
  // For the next token, and for the one after each of the last Output's guesses, as far as those
  // are allowed. An empty mask allows all.
  void set_mask(SequenceId id, TokenMask mask, std::vector<TokenMask> after_guesses = {});
  // A paused sequence is not run, and is the first to be preempted.
  void set_paused(SequenceId id, bool paused);

  // Whether a request with this fingerprint was lately shown to kill workers.
  bool is_known_culprit(uint64_t fingerprint, Time now) const;
  // How many of its tokens the prefix cache has seen.
  int32_t cached_prefix(const SequenceSpec& spec) const;
  // Removes and returns the sequences that another replica may safely take over: none that is
  // in a step or suspected of a fault, and none that has scored only part of its prompt. Masks and
  // pauses do not go with them.
  std::vector<SequenceSpec> evacuate();

  // The worker group.

  void on_ready(Time now, const WorkersReady& ready);
  // It is checked against its plan; one that does not fit is a fault.
  void on_result(Time now, protocol::StepResult result);
  // The ranks from this one on have finished the model's part of the step.
  void on_drafting(protocol::StepId step, int32_t rank);
  void on_progress(Time now);
  void on_fault(Time now, protocol::Fault fault);
  void on_stopped(Time now);
  // The recovery timeout counts from now.
  void extend_recovery(Time now);
  // For a shutdown, once its sequences have left: writes what is cached to disk, if there is one.
  void save_cache();
  bool is_saving_cache() const;

  // What has happened so far, for a caller that would act on it before the next step is planned.
  std::vector<Event> take_events();
  // Checks deadlines and plans steps. Call it after any of the above and at least every 100 ms,
  // with a clock that stands still while the front is paused. The first call starts the workers.
  std::vector<Event> advance(Time now, Laggard laggard = {});

  ReplicaStats stats() const;
  std::vector<SequenceAccount> accounts() const;

 private:
  class Machine;
  std::unique_ptr<Machine> machine_;
};

}  // namespace relight::core
