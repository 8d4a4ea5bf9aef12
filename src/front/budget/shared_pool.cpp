#include "front/budget/shared_pool.h"

#include <algorithm>

namespace relight::engine {
namespace {

// A party may hold this many times what it leaves free.
constexpr int64_t kHeldPerFreeByRequest = 2;
constexpr double kHeldPerFreeByTenant = 8;

}  // namespace

bool SharedPool::has_room(const Tenant& tenant, int64_t amount, int64_t request_total) const {
  const int64_t free = limit_ - used_ - amount;
  if (free < request_total / kHeldPerFreeByRequest) return false;
  const auto own = held_.find(&tenant);
  if (!has_rivals_ || own == held_.end()) return true;

  double heaviest = 0;
  for (const auto& [holder, held] : held_) heaviest = std::max(heaviest, holder->weight());
  return own->second + amount <= kHeldPerFreeByTenant * tenant.weight() / heaviest * free;
}

void SharedPool::take(const Tenant& tenant, int64_t amount) {
  used_ += amount;
  held_[&tenant] += amount;
  if (held_[&tenant] == 0) held_.erase(&tenant);
}

}  // namespace relight::engine
