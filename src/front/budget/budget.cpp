#include "front/budget/budget.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "common/base/logging/log.h"
#include "common/base/numeric.h"
#include "common/options/teams.h"

namespace relight::engine {
namespace {

constexpr int64_t kUsualBudget = 512 * kMiB;
constexpr int64_t kSmallestFittedBudget = 32 * kMiB;
constexpr int64_t kLargestRequestsInBudget = 4;
// A body is held as it came, as parsed, as a request and as a prompt.
constexpr int64_t kCopiesOfBody = 4;
// The KV cache takes up to half of what is free, and its pages are touched only later.
constexpr int64_t kFreeBytesPerBudgetByte = 4;
constexpr int64_t kBudgetPerByteOfGrowth = 8;

std::deque<Tenant> make_tenants(const options::HttpSettings& http) {
  std::deque<Tenant> tenants;
  tenants.emplace_back(Tenant::kLocal, options::Team{.name = "local"});
  for (options::Team& team : options::all_teams(http)) {
    tenants.emplace_back(tenants.size(), std::move(team));
  }
  return tenants;
}

double in_mebibytes(int64_t bytes) { return static_cast<double>(bytes) / kMiB; }

}  // namespace

Budget::Budget(const options::Settings& settings)
    : tenants_(make_tenants(settings.http)),
      limit_was_given_(settings.memory.request_memory_bytes.has_value()),
      for_new_work_(0, has_rival_tenants()) {
  const int64_t largest_body = std::min(settings.http.max_request_bytes, 1024 * kGiB);
  set_limit(settings.memory.request_memory_bytes.value_or(
      std::max(kUsualBudget, kLargestRequestsInBudget * kCopiesOfBody * largest_body)));
}

std::shared_ptr<Account> Budget::open(size_t tenant) {
  return std::make_shared<Account>(shared_from_this(), tenants_.at(tenant));
}

std::optional<size_t> Budget::find_tenant(uint64_t identity) const {
  const auto found =
      std::ranges::find(tenants_.begin() + 1, tenants_.end(), identity, &Tenant::identity);
  return found == tenants_.end() ? std::nullopt : std::optional(found->id());
}

void Budget::share_buckets(Mapping buckets) {
  buckets_ = std::move(buckets);
  const std::span all(reinterpret_cast<Tenant::Bucket*>(buckets_.bytes().data()),
                      buckets_.bytes().size() / sizeof(Tenant::Bucket));
  for (Tenant& tenant : tenants_) tenant.share_bucket(all);
}

void Budget::fit_to(int64_t free_bytes) {
  const int64_t fitted = std::max(free_bytes / kFreeBytesPerBudgetByte, kSmallestFittedBudget);
  if (limit_was_given_ || fitted >= usage().limit) return;
  set_limit(fitted);
  log::info("With {} MiB of memory free, open requests may hold {} MiB (--request-memory-bytes).",
            free_bytes / kMiB, fitted / kMiB);
}

void Budget::set_limit(int64_t limit) {
  const std::scoped_lock lock(mutex_);
  limit_ = limit;
  for_new_work_.set_limit(limit - (limit / kBudgetPerByteOfGrowth));
}

Budget::Usage Budget::usage() const {
  const std::scoped_lock lock(mutex_);
  return {.bytes = for_new_work_.used(), .limit = limit_, .refusals = refusals_};
}

int64_t Budget::request_limit() const { return usage().limit / kLargestRequestsInBudget; }

Result<void> Budget::take(Account& account, int64_t bytes, Need need, std::string_view what) {
  const std::scoped_lock lock(mutex_);
  if (account.was_accepted && need == Need::kNew) need = Need::kUnconditional;
  const int64_t total = account.bytes_ + bytes;
  const int64_t most = limit_ / kLargestRequestsInBudget;
  if (need != Need::kUnconditional && total > most) {
    ++refusals_;
    return make_error(ErrorKind::kTooLarge,
                      "The request needs {:.1f} MiB of the server's memory with {}, and one "
                      "request may have {:.1f} MiB (a quarter of --request-memory-bytes). Split "
                      "it, or ask for less.",
                      in_mebibytes(total), what, in_mebibytes(most));
  }
  // A local program waits before it sends more, and has nobody to tell of a failure half-way.
  const bool may_grow =
      for_new_work_.used() + bytes <= limit_ || account.tenant().id() == Tenant::kLocal;
  if (need == Need::kNew ? !for_new_work_.has_room(account.tenant(), bytes, total)
                         : need == Need::kAccepted && !may_grow) {
    ++refusals_;
    return make_error(ErrorKind::kOverloaded,
                      "The server is busy: open requests hold {:.1f} of {:.1f} MiB "
                      "(--request-memory-bytes), which leaves this one no room for {}. Try again "
                      "shortly.",
                      in_mebibytes(for_new_work_.used()), in_mebibytes(limit_), what);
  }
  account.bytes_ = total;
  for_new_work_.take(account.tenant(), bytes);
  return {};
}

bool Budget::is_overdrawn_by(const Account& account) const {
  const std::scoped_lock lock(mutex_);
  return account.bytes_ > limit_ / kLargestRequestsInBudget ||
         !for_new_work_.has_room(account.tenant(), 0, account.bytes_);
}

Account::Account(std::shared_ptr<Budget> budget, Tenant& tenant)
    : budget_(std::move(budget)), tenant_(tenant) {}

Account::~Account() {
  if (on_closed) on_closed(*this);
}

Result<std::string> Account::remember(std::string_view key,
                                      FunctionRef<Result<std::string>()> fetch) {
  if (!keepsakes) return fetch();
  if (std::optional<std::string> known = keepsakes->recall(key)) return *std::move(known);
  std::string value = TRY(fetch());
  keepsakes->keep(key, value);
  return value;
}

Charge::Charge(std::shared_ptr<Account> account) : account_(std::move(account)) {}

Charge::Charge(Charge&& other) noexcept
    : account_(std::move(other.account_)), bytes_(std::exchange(other.bytes_, 0)) {}

Charge& Charge::operator=(Charge&& other) noexcept {
  Charge taken(std::move(other));
  std::swap(account_, taken.account_);
  std::swap(bytes_, taken.bytes_);
  return *this;
}

Charge::~Charge() { release(bytes_); }

Result<void> Charge::add(int64_t bytes, std::string_view what) {
  return take(bytes, Budget::Need::kNew, what);
}

Result<void> Charge::grow(int64_t bytes, std::string_view what) {
  return take(bytes, Budget::Need::kAccepted, what);
}

void Charge::force(int64_t bytes) { std::ignore = take(bytes, Budget::Need::kUnconditional, {}); }

bool Charge::is_overdrawn() const {
  return account_ && account_->budget_->is_overdrawn_by(*account_);
}

Result<void> Charge::take(int64_t bytes, Budget::Need need, std::string_view what) {
  if (account_ && bytes != 0) TRY(account_->budget_->take(*account_, bytes, need, what));
  bytes_ += bytes;
  return {};
}

}  // namespace relight::engine
