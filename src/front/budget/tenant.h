#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/options/settings.h"

namespace relight::engine {

// A key, or a team of keys: the unit of fairness, of limits and of privacy. It never holds a key.
// It may be used from any thread.
class Tenant {
 public:
  // A program that embeds the engine. The others follow, in the order of options::all_teams.
  static constexpr size_t kLocal = 0;

  // Since the start.
  struct Totals {
    std::atomic<int64_t> requests = 0;
    std::atomic<int64_t> prompt_tokens = 0;
    std::atomic<int64_t> generated_tokens = 0;
    std::atomic<int64_t> rate_limited = 0;
  };

  struct Bucket {
    std::atomic<uint64_t> owner;   // Its identity, or 0.
    std::atomic<int64_t> full_at;  // In nanoseconds of the steady clock, which processes share.
  };

  Tenant(size_t id, options::Team team);

  size_t id() const { return id_; }
  // Unlike the id, it stays the same when other keys come and go.
  uint64_t identity() const { return identity_; }
  const std::string& name() const { return team_.name; }
  double weight() const { return team_.share; }
  bool may_use(std::string_view model) const;

  // The limit is a bucket that holds a minute's tokens. A request is let in while any are left, and
  // may run the bucket into debt, since a stream is never cut short.
  int64_t tokens_per_minute() const { return team_.tokens_per_minute.value_or(0); }
  void spend(Time now, int64_t tokens);
  // Zero if a request may come in now.
  Duration time_in_debt(Time now);
  // Finds its bucket among these, or takes a free one, so that one limit covers every front.
  void share_bucket(std::span<Bucket> buckets);

  Totals totals;

 private:
  const size_t id_;
  const uint64_t identity_;
  options::Team team_;
  Bucket own_bucket_{};
  Bucket* bucket_ = &own_bucket_;
};

}  // namespace relight::engine
