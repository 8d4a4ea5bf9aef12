#include "front/core/fairness/victims.h"

#include <algorithm>
#include <tuple>

namespace relight::core {

double Capacity::share(Holding held) const {
  return std::max(static_cast<double>(held.slots) / total.slots,
                  static_cast<double>(held.blocks) / std::max(total.blocks, 1));
}

Sequence& victim_of_growth(std::span<Sequence* const> running, const Capacity& capacity) {
  return **std::ranges::max_element(running, {}, [&](const Sequence* sequence) {
    const RequestParty& request = *sequence->request;
    const TenantParty& tenant = *request.tenant;
    const double share = tenant.held.slots > 1 ? capacity.share(tenant, tenant.held) : 0;
    // A priority means nothing to another tenant.
    const int64_t priority = tenant.held.slots > 1 ? request.priority : 0;
    return std::tuple(share, share > 0 ? sequence->spec.tenant : 0, priority, request.held.slots,
                      sequence->id());
  });
}

Claim::Claim(const Sequence& waiting, Holding need, std::span<Sequence* const> running,
             const Capacity& capacity)
    : claimant_(*waiting.request),
      need_(need),
      capacity_(capacity),
      candidates_(running.begin(), running.end()) {}

bool Claim::extend() {
  std::erase_if(candidates_, [&](const Sequence* running) { return !must_give_way(*running); });
  if (candidates_.empty()) return false;
  const auto victim = std::ranges::max_element(candidates_, {}, [&](const Sequence* sequence) {
    const RequestParty& request = *sequence->request;
    const TenantParty& tenant = *request.tenant;
    return std::tuple(&tenant != claimant_.tenant, capacity_.share(tenant, kept(tenant.held)),
                      sequence->spec.tenant, request.priority, kept(request.held).slots,
                      sequence->id());
  });
  for (const Holding* held : {&(*victim)->request->held, &tenant_of(**victim).held}) {
    given_up_[held] = given_up_[held] + holding_of(**victim);
  }
  victims_.push_back(*victim);
  candidates_.erase(victim);
  return true;
}

Holding Claim::kept(const Holding& held) const {
  const auto found = given_up_.find(&held);
  return found == given_up_.end() ? held : held - found->second;
}

bool Claim::must_give_way(const Sequence& running) const {
  const RequestParty& request = *running.request;
  const TenantParty& tenant = *request.tenant;
  const TenantParty& own = *claimant_.tenant;
  if (&tenant != &own) {
    return capacity_.share(tenant, kept(tenant.held) - holding_of(running)) >=
           capacity_.share(own, own.held + need_);
  }
  return request.priority >= claimant_.priority &&
         capacity_.share(kept(request.held) - holding_of(running)) >=
             capacity_.share(claimant_.held + need_);
}

}  // namespace relight::core
