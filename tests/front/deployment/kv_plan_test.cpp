#include "front/deployment/kv_plan.h"

#include <gtest/gtest.h>

#include <vector>

#include "common/base/numeric.h"
#include "tests/support/results.h"

namespace relight::engine {
namespace {

// Each block of 16 tokens takes a MiB.
Result<KvPlan> plan(const KvWishes& wishes, std::initializer_list<int64_t> mib_left) {
  std::vector<protocol::RankReport> ranks;
  for (const int64_t mib : mib_left) {
    ranks.push_back({.bytes_left = mib * kMiB, .kv_bytes_per_block = kMiB});
  }
  return plan_kv(wishes, ranks);
}

TEST(KvPlan, AGpuIsFilledAsFarAsItsTightestRankAllows) {
  EXPECT_EQ(must(plan({.max_model_len = 160, .owns_memory = true}, {900, 700})).blocks, 700);
}

TEST(KvPlan, AHostIsSharedWithOthers) {
  const KvWishes wishes{.max_num_seqs = 1000, .max_model_len = 1600};
  EXPECT_EQ(must(plan(wishes, {100000})).blocks, 4096);
  EXPECT_EQ(must(plan(wishes, {1000})).blocks, 500);
  EXPECT_EQ(must(plan(wishes, {120})).blocks, 100);
}

TEST(KvPlan, AContextThatDoesNotFitIsRefusedOrShortened) {
  KvWishes wishes{.max_num_seqs = 1, .max_model_len = 1600};
  EXPECT_TRUE(fails_with(plan(wishes, {50}), "set --max-model-len to 800 or less"));
  wishes.shorten_context_to_fit = true;
  EXPECT_EQ(must(plan(wishes, {50})), (KvPlan{.blocks = 50, .max_model_len = 800}));
}

TEST(KvPlan, NamesTheFlagThatAsksForTooMuch) {
  EXPECT_TRUE(fails_with(plan({.blocks = 51}, {50}), "lower --num-gpu-blocks-override"));
  EXPECT_TRUE(fails_with(plan({.bytes = kGiB}, {50}), "lower --kv-cache-memory-bytes"));
}

TEST(KvPlan, AnEncoderNeedsNone) {
  const std::vector<protocol::RankReport> ranks(1);
  EXPECT_EQ(must(plan_kv({.max_model_len = 512}, ranks)), KvPlan{.max_model_len = 512});
}

}  // namespace
}  // namespace relight::engine
