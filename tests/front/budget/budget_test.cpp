#include "front/budget/budget.h"

#include <gtest/gtest.h>

#include <chrono>
#include <list>
#include <memory>
#include <random>
#include <vector>

#include "common/base/numeric.h"
#include "tests/support/results.h"

namespace relight::engine {
namespace {

using namespace std::chrono_literals;

// Tenants 1 to 3 are keys, of which the first has three shares.
std::shared_ptr<Budget> make_budget(std::optional<int64_t> bytes = std::nullopt) {
  options::Settings settings;
  settings.http.teams = {{.name = "big", .keys = {"a"}, .share = 3, .tokens_per_minute = 600}};
  settings.http.api_keys = {"b", "c", "a"};
  settings.memory.request_memory_bytes = bytes;
  return std::make_shared<Budget>(settings);
}

// Opens requests of this size until one is refused.
std::vector<Charge> flood(Budget& budget, size_t tenant, int64_t bytes) {
  std::vector<Charge> charges;
  while (charges.emplace_back(budget.open(tenant)).add(bytes, "")) {
  }
  return charges;
}

TEST(Budget, OneRequestMayHaveAQuarterWhateverItsChargesAreFor) {
  const auto budget = make_budget();
  const auto account = budget->open(1);
  Charge body(account);
  Charge reply(account);
  EXPECT_TRUE(body.add(100 * kMiB, "its body"));
  const Result<void> refused = reply.add(29 * kMiB, "its reply");
  EXPECT_TRUE(fails_with(refused, "129.0 MiB of the server's memory with its reply"));
  EXPECT_EQ(refused.error().kind, ErrorKind::kTooLarge);
  EXPECT_TRUE(reply.add(28 * kMiB, "its reply"));
}

TEST(Budget, ShrinksToFreeMemoryUnlessItWasGiven) {
  const auto usual = make_budget();
  usual->fit_to(64 * kGiB);
  EXPECT_EQ(usual->usage().limit, 512 * kMiB);
  usual->fit_to(400 * kMiB);
  EXPECT_EQ(usual->usage().limit, 100 * kMiB);
  EXPECT_EQ(usual->request_limit(), 25 * kMiB);

  const auto given = make_budget(kGiB);
  given->fit_to(400 * kMiB);
  EXPECT_EQ(given->usage().limit, kGiB);
}

TEST(Budget, AFloodLeavesRoomForSmallerRequestsAndOtherTenants) {
  const auto budget = make_budget();
  const std::vector<Charge> large = flood(*budget, 2, 30 * kMiB);
  EXPECT_TRUE(Charge(budget->open(2)).add(kMiB, ""));
  const std::vector<Charge> small = flood(*budget, 2, kMiB / 16);
  EXPECT_TRUE(Charge(budget->open(3)).add(20 * kMiB, ""));
}

TEST(Budget, AcceptedRequestsGrowIntoWhatNewOnesCannotHave) {
  const auto budget = make_budget();
  const std::vector<Charge> first = flood(*budget, 2, kMiB);
  const std::vector<Charge> second = flood(*budget, 3, kMiB);
  Charge accepted(budget->open(2));
  EXPECT_TRUE(fails_with(accepted.add(60 * kMiB, "more"), "The server is busy"));
  EXPECT_TRUE(accepted.grow(60 * kMiB, "more"));
  EXPECT_TRUE(accepted.is_overdrawn());
  EXPECT_FALSE(accepted.grow(60 * kMiB, "more"));
  EXPECT_TRUE(Charge(budget->open(Tenant::kLocal)).grow(60 * kMiB, "more"));
}

TEST(Budget, TenantsThatBothFloodTendToTheirShares) {
  const auto budget = make_budget();
  std::vector<Charge> held[] = {flood(*budget, 2, kMiB), {}};
  for (int round = 0; round < 2000; ++round) {
    for (const size_t side : {0, 1}) {
      if (!held[side].empty()) held[side].pop_back();
      for (Charge& more : flood(*budget, 2 - side, kMiB)) {
        if (more.bytes() > 0) held[side].push_back(std::move(more));
      }
    }
  }
  EXPECT_NEAR(1.0 * held[1].size() / held[0].size(), 3, 0.2);
}

TEST(Budget, NoScheduleOfChargesPassesALimitOrLeaksAByte) {
  constexpr int64_t kLimit = 64 * kMiB;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random(seed);
    const auto budget = make_budget(kLimit);
    std::list<Charge> open;
    for (int event = 0; event < 1000; ++event) {
      if (open.empty() || random() % 3 == 0) open.emplace_back(budget->open(1 + (random() % 3)));
      const auto charge = std::next(open.begin(), random() % open.size());
      const auto bytes = static_cast<int64_t>(random() % (uint64_t{1} << (random() % 26)));
      const uint64_t action = random() % 8;
      if (action < 4) std::ignore = charge->add(bytes, "");
      if (action == 4 || action == 5) std::ignore = charge->grow(bytes, "");
      if (action == 6) *charge = std::move(open.back());
      if (action >= 6) open.pop_back();

      int64_t sum = 0;
      for (const Charge& each : open) {
        ASSERT_LE(each.bytes(), kLimit / 4) << seed;
        sum += each.bytes();
      }
      ASSERT_EQ(budget->usage().bytes, sum) << seed;
      ASSERT_LE(sum, kLimit) << seed;
    }
    EXPECT_GT(budget->usage().refusals, 0);
  }
}

TEST(Tenant, MaySpendAMinutesTokensAtOnceAndThenPaysItsDebt) {
  const auto budget = make_budget();
  const auto account = budget->open(1);
  Tenant& tenant = account->tenant();
  const Time start(1h);
  tenant.spend(start, 600);
  EXPECT_EQ(tenant.time_in_debt(start), 0s);
  tenant.spend(start, 50);
  EXPECT_EQ(tenant.time_in_debt(start + 2s), 3s);
  // An idle hour saves up nothing.
  tenant.spend(start + 1h, 610);
  EXPECT_EQ(tenant.time_in_debt(start + 1h), 1s);
}

}  // namespace
}  // namespace relight::engine
