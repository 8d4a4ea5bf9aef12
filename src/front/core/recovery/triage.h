#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/base/clock.h"
#include "common/protocol/fault.h"
#include "front/core/recovery/culprit_search.h"
#include "front/core/recovery/load_shedder.h"

namespace relight::core {

// Whether what the workers were told to do could be the cause.
bool may_come_from_a_step(protocol::FaultCause cause);

// What the workers were doing when they failed.
struct FatalWork {
  std::vector<Suspect> suspects;
  int32_t tokens = 0;       // In the largest step.
  bool can_shrink = false;  // A lower limit would make that step smaller.
  bool was_probe = false;
  bool was_drafting = false;  // The model had done its part, and the draft network had begun.
};

// Decides whether a request, the load, the draft network or the device is to blame for a fault.
class Triage {
 public:
  struct Response {
    std::string description;
    bool forget_kv = false;
    std::optional<SequenceId> forget_kv_of;
    bool turn_off_drafts = false;
  };

  struct ProbeOutcome {
    std::optional<uint64_t> culprit;  // Its fingerprint.
    bool search_goes_on = false;      // The device works, and the last fault taught something.
  };

  Triage(int32_t max_step_tokens, int32_t max_suspects);

  Response on_fault(Time now, protocol::FaultCause cause, const FatalWork& work);

  // The size of the probe that new workers must pass before anything else, if there is one.
  std::optional<int32_t> probe_due() const;
  ProbeOutcome on_probe_passed(Time now);

  void on_commit(Time now, int32_t step_tokens, const std::vector<SequenceId>& advanced,
                 const std::vector<SequenceId>& finished);

  bool is_known_culprit(uint64_t fingerprint, Time now) const;

  CulpritSearch& search() { return search_; }
  const LoadShedder& shedder() const { return shedder_; }

 private:
  Response on_probe_failed(Time now, int32_t tokens);
  Response on_draft_failed(Time now);
  Response on_work_failed(Time now, protocol::FaultCause cause, const FatalWork& work);
  Response describe_shedding() const;

  int32_t longest_search_;  // In faults.
  CulpritSearch search_;
  LoadShedder shedder_;
  std::optional<Accusation> accusation_;

  bool committed_ = false;  // By the present workers.
  bool doubts_device_ = false;
  bool narrowed_ = false;
  int32_t faults_since_commit_ = 0;
  std::optional<Time> draft_failed_at_;

  std::unordered_map<uint64_t, Time> convicted_at_;
};

}  // namespace relight::core
