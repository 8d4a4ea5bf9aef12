#include "front/budget/tenant.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/options/teams.h"

namespace relight::engine {
namespace {

constexpr Duration kBucketTime = std::chrono::minutes(1);
// It keeps the clock from overflowing, however small the limit and large the request.
constexpr Duration kLongestDebt = std::chrono::hours(24 * 365);

}  // namespace

Tenant::Tenant(size_t id, options::Team team)
    : id_(id), identity_(options::identity_of(team)), team_(std::move(team)) {
  team_.keys.clear();
}

bool Tenant::may_use(std::string_view model) const {
  return team_.models.empty() || std::ranges::count(team_.models, model) > 0;
}

void Tenant::spend(Time now, int64_t tokens) {
  if (!team_.tokens_per_minute) return;
  const double seconds = to_seconds(kBucketTime) * tokens / *team_.tokens_per_minute;
  const Duration refill = from_seconds(std::min(seconds, to_seconds(kLongestDebt)));
  const auto after_spending = [&](int64_t full_at) {
    const Time later = std::max(Time(Duration(full_at)), now) + refill;
    return std::min(later, now + kLongestDebt).time_since_epoch().count();
  };
  int64_t seen = bucket_->full_at;
  while (!bucket_->full_at.compare_exchange_weak(seen, after_spending(seen))) {
  }
}

Duration Tenant::time_in_debt(Time now) {
  if (!team_.tokens_per_minute) return {};
  return std::max(Time(Duration(bucket_->full_at)) - now - kBucketTime, Duration::zero());
}

void Tenant::share_bucket(std::span<Bucket> buckets) {
  if (!team_.tokens_per_minute) return;
  for (Bucket& bucket : buckets) {
    uint64_t owner = 0;
    if (bucket.owner.compare_exchange_strong(owner, identity_) || owner == identity_) {
      bucket_ = &bucket;
      return;
    }
  }
}

}  // namespace relight::engine
