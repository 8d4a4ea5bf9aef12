#pragma once

#include <cstdint>
#include <vector>

#include "front/core/adapter_set.h"
#include "front/core/cache/kv_cache.h"
#include "front/core/drafts/speculator.h"
#include "front/core/events.h"
#include "front/core/fairness/token_shares.h"
#include "front/core/pictures/viewing.h"
#include "front/core/replica.h"
#include "front/core/roster.h"
#include "front/core/step.h"
#include "front/core/step_builder.h"

namespace relight::core {

// Decides what one step holds: it makes room for the running sequences, admits waiting ones, and
// spends the tokens. Whose turn it is in each of these is for `fairness/` to say.
class Planner {
 public:
  struct Context {
    const ReplicaConfig& config;
    KvCache& kv;
    Roster& roster;
    ReplicaStats& totals;
    std::vector<Event>& events;
    Gallery& gallery;
    Speculator& speculator;
  };

  Planner(const Context& context, const StepPolicy& policy, bool steps_in_flight);

  void fill(StepBuilder& step);

 private:
  bool make_room();
  std::vector<TokenRequest> token_requests();
  AdapterSet choose_adapters() const;

  // How many positions of a running sequence this step could take, were there no other.
  int32_t wanted(const Sequence& sequence) const;
  bool can_follow_unread_token(const Sequence& sequence) const;

  const Context context_;
  const ReplicaConfig& config_;
  KvCache& kv_;
  Roster& roster_;
  const StepPolicy& policy_;
  bool steps_in_flight_;
  Viewing viewing_{config_, kv_, context_.gallery, context_.totals};
};

}  // namespace relight::core
