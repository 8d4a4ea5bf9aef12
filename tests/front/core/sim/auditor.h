#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "front/core/replica.h"
#include "tests/front/core/sim/clients.h"
#include "tests/front/core/sim/scenario.h"

namespace relight::core::sim {

// Judges from outside whether the replica shares fairly, and holds no more than was charged.
class Auditor {
 public:
  Auditor(const Scenario& scenario, const Replica& replica, const Clients& clients)
      : scenario_(scenario), replica_(replica), clients_(clients) {}

  // After every event.
  void check_bytes() const;
  // After each turn in which the replica planned a step. `calm` if no fault has ever struck.
  void check_fairness(bool calm);

 private:
  using Accounts = std::vector<SequenceAccount>;

  const SequenceSpec& spec_of(const SequenceAccount& account) const;
  bool is_plain(const SequenceAccount& account) const;
  bool may_wait_for_prefix(const SequenceAccount& waiting, const Accounts& all) const;
  void check_rivals(const std::map<uint64_t, Accounts>& parties, const Accounts& all,
                    bool are_tenants) const;
  void check_prompt_tokens(const std::map<uint64_t, Accounts>& tenants);

  const Scenario& scenario_;
  const Replica& replica_;
  const Clients& clients_;

  std::map<SequenceId, int32_t> computed_;
  // For each tenant with a prompt that stands still: the tokens that each rival has had meanwhile.
  std::map<TenantId, std::map<TenantId, int32_t>> passed_by_;
};

}  // namespace relight::core::sim
