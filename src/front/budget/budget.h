#pragma once

// The one budget for all that open requests hold in the front's memory. To keep something for a
// request, keep a Charge beside it:
//
//   Charge charge(account);
//   TRY(charge.add(picture.size(), "its pictures"));

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/base/function_ref.h"
#include "common/base/memory/host_memory.h"
#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/budget/shared_pool.h"
#include "front/budget/tenant.h"

namespace relight::engine {

class Account;

// It may be used from any thread, and lives as long as any account does.
class Budget : public std::enable_shared_from_this<Budget> {
 public:
  struct Usage {
    int64_t bytes = 0;
    int64_t limit = 0;
    int64_t refusals = 0;
  };

  explicit Budget(const options::Settings& settings);

  // For one request, or for anything else that a tenant keeps in memory.
  std::shared_ptr<Account> open(size_t tenant);
  // The id of the tenant with that identity.
  std::optional<size_t> find_tenant(uint64_t identity) const;
  // See Tenant::share_bucket. Call it before any request comes.
  void share_buckets(Mapping buckets);

  // Unless the limit was given, shrinks it to a part of this much free memory.
  void fit_to(int64_t free_bytes);
  void set_limit(int64_t limit);

  Usage usage() const;
  int64_t request_limit() const;
  const std::deque<Tenant>& tenants() const { return tenants_; }
  bool has_rival_tenants() const { return tenants_.size() > 2; }

 private:
  friend class Charge;
  enum class Need : uint8_t { kNew, kAccepted, kUnconditional };

  Result<void> take(Account& account, int64_t bytes, Need need, std::string_view what);
  bool is_overdrawn_by(const Account& account) const;

  Mapping buckets_;
  std::deque<Tenant> tenants_;
  const bool limit_was_given_;
  mutable std::mutex mutex_;
  int64_t limit_ = 0;
  SharedPool for_new_work_;  // The rest of the limit is for accepted requests to grow into.
  int64_t refusals_ = 0;
};

// What became of a request, for its line in the log. It holds none of its text.
struct Receipt {
  std::string id;  // Empty unless it asked for the model's work.
  std::string model;
  std::string_view outcome = "refused";  // Or "finished", "cancelled" or "failed".
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  std::optional<Duration> queued;
  std::optional<Duration> first_token;
  int32_t faults_survived = 0;
};

// What a request learned from outside, and must be told again if another front resumes it.
class Keepsakes {
 public:
  virtual ~Keepsakes() = default;
  // What an earlier front kept under that key. Each value is given once, in order.
  virtual std::optional<std::string> recall(std::string_view key) = 0;
  virtual void keep(std::string_view key, std::string_view value) = 0;
};

// One request's standing, from its first byte until the last of those who work on it lets go.
class Account {
 public:
  Account(std::shared_ptr<Budget> budget, Tenant& tenant);
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;
  ~Account();

  Tenant& tenant() const { return tenant_; }
  // The most that it may be charged.
  int64_t limit() const { return budget_->request_limit(); }

  // What `fetch` gives; or, if the request is being resumed, what it gave before. For any thread.
  Result<std::string> remember(std::string_view key, FunctionRef<Result<std::string>()> fetch);

  // These two are set before the account is shared.
  std::shared_ptr<Keepsakes> keepsakes;  // Null without an edge.
  bool was_accepted = false;             // By an earlier front, so no limit may refuse it now.

  // Only whoever has the request at the time writes to it.
  Receipt receipt;
  // Called on any thread when the account ends, by which time the receipt is complete.
  std::function<void(const Account&)> on_closed;

 private:
  friend class Budget;
  friend class Charge;

  const std::shared_ptr<Budget> budget_;
  Tenant& tenant_;
  int64_t bytes_ = 0;  // The budget's mutex guards it.
};

// Bytes on an account, which are given back when this is destroyed. Use it from one thread at a
// time. Without an account, it charges nothing.
class Charge {
 public:
  Charge() = default;
  explicit Charge(std::shared_ptr<Account> account);
  Charge(Charge&& other) noexcept;
  Charge& operator=(Charge&& other) noexcept;
  ~Charge();

  int64_t bytes() const { return bytes_; }

  // Fails as too large past the limit for one request, and as overloaded if others leave no room.
  // `what` completes "The request needs 200 MiB of memory with ...".
  Result<void> add(int64_t bytes, std::string_view what);
  // For a request that was accepted, which may also use the part that new ones must leave free.
  Result<void> grow(int64_t bytes, std::string_view what);
  // For what cannot be refused. The caller must stop asking for more while it `is_overdrawn`, or be
  // bounded in some other way.
  void force(int64_t bytes);
  bool is_overdrawn() const;
  void release(int64_t bytes) { force(-bytes); }

 private:
  Result<void> take(int64_t bytes, Budget::Need need, std::string_view what);

  std::shared_ptr<Account> account_;
  int64_t bytes_ = 0;
};

}  // namespace relight::engine
