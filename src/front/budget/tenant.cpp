#include "front/budget/tenant.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace relight::engine {
namespace {

constexpr Duration kBucketTime = std::chrono::minutes(1);
// It keeps the clock from overflowing, however small the limit and large the request.
constexpr Duration kLongestDebt = std::chrono::hours(24 * 365);

}  // namespace

Tenant::Tenant(size_t id, options::Team team) : id_(id), team_(std::move(team)) {
  team_.keys.clear();
}

bool Tenant::may_use(std::string_view model) const {
  return team_.models.empty() || std::ranges::count(team_.models, model) > 0;
}

void Tenant::spend(Time now, int64_t tokens) {
  if (!team_.tokens_per_minute) return;
  const double seconds = to_seconds(kBucketTime) * tokens / *team_.tokens_per_minute;
  const Duration refill = from_seconds(std::min(seconds, to_seconds(kLongestDebt)));
  const std::scoped_lock lock(mutex_);
  full_at_ = std::min(std::max(full_at_, now) + refill, now + kLongestDebt);
}

Duration Tenant::time_in_debt(Time now) {
  const std::scoped_lock lock(mutex_);
  return std::max(full_at_ - now - kBucketTime, Duration::zero());
}

}  // namespace relight::engine
