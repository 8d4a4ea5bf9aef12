#pragma once

// Whom to preempt.

#include <map>
#include <span>
#include <vector>

#include "front/core/fairness/parties.h"

namespace relight::core {

// Measures a holding by the resource of which it has most.
struct Capacity {
  Holding total;

  double share(Holding held) const;
  double share(const TenantParty& tenant, Holding held) const {
    return share(held) / tenant.weight;
  }
};

// Who gives way when running sequences outgrow the cache: the heaviest tenant, and its widest
// request. A party's only sequence goes last, the youngest first, so the oldest always ends.
Sequence& victim_of_growth(std::span<Sequence* const> running, const Capacity& capacity);

// The running sequences that must give way to one that waits, the heaviest party's first. A party
// gives way only while it keeps as much as the waiting one would then have, so it never loses its
// last sequence and can never claim one back.
class Claim {
 public:
  Claim(const Sequence& waiting, Holding need, std::span<Sequence* const> running,
        const Capacity& capacity);

  // Adds a victim. False if nobody else owes one.
  bool extend();
  const std::vector<Sequence*>& victims() const { return victims_; }

 private:
  Holding kept(const Holding& held) const;
  bool must_give_way(const Sequence& running) const;

  const RequestParty& claimant_;
  const Holding need_;
  const Capacity& capacity_;
  std::vector<Sequence*> candidates_;
  std::vector<Sequence*> victims_;
  std::map<const Holding*, Holding> given_up_;  // Of each party's holding.
};

}  // namespace relight::core
