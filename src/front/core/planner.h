#pragma once

#include <cstdint>
#include <vector>

#include "front/core/events.h"
#include "front/core/kv_cache.h"
#include "front/core/replica.h"
#include "front/core/roster.h"
#include "front/core/step.h"
#include "front/core/step_builder.h"

namespace relight::core {

// Decides what one step holds: it makes room for the running sequences, admits waiting ones while
// there would be tokens to spare, and then spends the tokens, on decodes first.
class Planner {
 public:
  struct Context {
    const ReplicaConfig& config;
    KvCache& kv;
    Roster& roster;
    ReplicaStats& totals;
    std::vector<Event>& events;
  };

  Planner(const Context& context, const StepPolicy& policy, bool steps_in_flight);

  void fill(StepBuilder& step);

 private:
  // The distinct adapters of some sequences.
  class Adapters {
   public:
    explicit Adapters(int32_t limit) : limit_(limit) {}
    bool fits(protocol::AdapterId adapter) const;
    void add(protocol::AdapterId adapter);

   private:
    int32_t limit_;
    std::vector<protocol::AdapterId> ids_;
  };

  bool make_room();

  void admit();
  bool admit(Sequence& sequence);

  void add_decodes(StepBuilder& step);
  void add_prefills(StepBuilder& step);
  void add_row(StepBuilder& step, Sequence& sequence, int32_t count, std::vector<Token> draft = {});

  // How many positions of a running sequence this step could take, were there no other.
  int32_t wanted(const Sequence& sequence) const;
  bool can_follow_unread_token(const Sequence& sequence) const;
  int32_t draft_limit() const;
  std::vector<Token> draft(Sequence& sequence, int32_t limit);

  const ReplicaConfig& config_;
  KvCache& kv_;
  Roster& roster_;
  ReplicaStats& totals_;
  std::vector<Event>& events_;
  const StepPolicy& policy_;
  bool steps_in_flight_;

  int32_t tokens_left_;
  Adapters step_adapters_;
};

}  // namespace relight::core
