#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/base/function_ref.h"
#include "front/core/adapter_set.h"
#include "front/core/fairness/parties.h"
#include "front/core/planner.h"

namespace relight::core {

// Tells of an admitted sequence whose prefix hit is now certain, unless it has run before.
void announce(const Planner::Context& context, Sequence& sequence);

// Decides which waiting sequences get a slot and blocks before one step.
//
// The tenant that holds least for its weight goes next, with its request that has fewest slots, and
// takes room from a heavier party if there is none. A tenant admits only a step's worth of prompts
// at a time. While long prompts keep that line waiting, its shortest requests overtake.
class Admitter {
 public:
  // How many positions of a running sequence the step could take.
  using Wanted = FunctionRef<int32_t(const Sequence&)>;

  Admitter(const Planner::Context& context, const StepPolicy& policy, bool steps_in_flight,
           Wanted wanted);

  // False if somebody is to be preempted, for which the steps in flight must end first.
  bool admit();

 private:
  // One tenant's waiting sequences.
  struct Line {
    enum class Stage : uint8_t { kInTurn, kOvertaking, kClosed };

    TenantParty* tenant = nullptr;
    Stage stage = Stage::kInTurn;
    int64_t backlog = 0;             // Tokens wanted by those admitted in turn,
    int64_t overtakers_backlog = 0;  // and by the others.
    int64_t longest = 0;             // The longest prompt that is in an overtaker's way.
    int32_t skipped = 0;
    bool has_adapter = false;
    bool adapters_closed = false;
  };

  void count(Sequence& running);
  Line* next_line();
  Sequence* next_in(Line& line) const;
  bool must_wait(Line& line, Sequence& sequence);
  bool start(Sequence& sequence);
  std::vector<Sequence*> victims_for(Sequence& sequence);
  void on_started(Sequence& sequence, bool overtook);
  void on_blocked(Line& line, const Sequence& sequence);

  const Planner::Context& context_;
  Roster& roster_;
  const StepPolicy& policy_;
  const bool steps_in_flight_;
  const Wanted wanted_;

  std::vector<Line> lines_;
  AdapterSet adapters_;
  std::vector<Sequence*> prefilling_;
  std::vector<Sequence*> set_aside_;
  int32_t overtakers_blocks_ = 0;
  // The most blocks that overtakers may hold, once a sequence whose turn it is lacks blocks.
  std::optional<int32_t> allowance_;
  bool must_drain_ = false;
};

}  // namespace relight::core
