#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "front/core/sequence_spec.h"

namespace relight::core {

// Sequences that may share a step.
using Cohort = uint64_t;
inline constexpr Cohort kHealthy = 0;

struct Suspect {
  SequenceId id = 0;
  uint64_t fingerprint = 0;
  bool in_prompt = false;
  bool indivisible = false;
  bool has_left = false;  // Cancelled while its step was in flight.
};

// A request that has killed a worker alone twice.
struct Accusation {
  uint64_t fingerprint = 0;
  int32_t tokens = 0;  // In the larger of the two steps.
  bool indivisible = false;
};

// Bisects the sequences of fatal steps. Their first fault earns them a strike; the next splits them
// into cohorts, which take turns with the healthy traffic until they fail again or are acquitted.
class CulpritSearch {
 public:
  struct Finding {
    bool repeated = false;
    std::optional<SequenceId> killed_alone;
    std::optional<Accusation> accusation;
  };

  Finding on_fault(const std::vector<Suspect>& suspects, int32_t step_tokens);

  // If one of these clears the last sequence of a split, none of whose parts failed, the fault
  // needs them together, and it returns the size of the step that was fatal.
  std::optional<int32_t> on_advanced(SequenceId id);
  std::optional<int32_t> on_finished(SequenceId id);
  // A client that gives up on a suspect may send it again, and the search goes on where it was.
  void on_cancelled(SequenceId id);
  void on_arrival(SequenceId id, uint64_t fingerprint);
  // It left for a reason that says nothing of it.
  void forget(SequenceId id);
  void clear();

  bool is_suspect(SequenceId id) const { return cases_.contains(id); }
  bool quarantines() const;
  Cohort cohort_of(SequenceId id) const;
  // Whom to offer the next step, in order.
  std::vector<Cohort> turns() const;
  void on_turn(Cohort cohort);

 private:
  using SplitId = uint64_t;

  struct Case {
    uint64_t fingerprint = 0;
    Cohort cohort = kHealthy;
    SplitId split = 0;
    int32_t clean_steps = 0;
  };
  struct Split {
    int32_t fatal_tokens = 0;
    int32_t open_cases = 0;
  };

  void split(std::vector<Suspect> suspects, int32_t step_tokens);
  void quarantine(std::span<const Suspect> suspects, SplitId split);
  std::optional<Accusation> on_lone_kill(const Suspect& suspect, int32_t step_tokens);
  int32_t& prior_of(uint64_t fingerprint);

  std::map<SequenceId, Case> cases_;
  std::map<SplitId, Split> splits_;  // Those of which no part has failed.
  // By fingerprint, for what has killed alone or left as a suspect: the size of the step in which
  // it killed alone, or 0.
  std::map<uint64_t, int32_t> priors_;
  uint64_t next_id_ = 1;
  Cohort last_quarantined_ = kHealthy;
  bool healthy_turn_ = true;
};

}  // namespace relight::core
