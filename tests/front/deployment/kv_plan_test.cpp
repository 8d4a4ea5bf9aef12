#include "front/deployment/kv_plan.h"

#include <gtest/gtest.h>

#include <vector>

#include "common/base/numeric.h"
#include "tests/support/results.h"

namespace relight::engine {
namespace {

// Each block of 16 tokens takes a MiB.
Result<KvPlan> plan(const KvWishes& wishes, std::initializer_list<int64_t> mib_left,
                    const CacheShape& shape = CacheShape::plain()) {
  std::vector<protocol::RankReport> ranks;
  for (const int64_t mib : mib_left) {
    ranks.push_back({.bytes_left = mib * kMiB, .kv_bytes_per_block = kMiB, .cache = shape});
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
  EXPECT_EQ(must(plan(wishes, {50})), (KvPlan{50, 800, CacheShape::plain()}));
}

TEST(KvPlan, NamesTheFlagThatAsksForTooMuch) {
  EXPECT_TRUE(fails_with(plan({.blocks = 51}, {50}), "lower --num-gpu-blocks-override"));
  EXPECT_TRUE(fails_with(plan({.bytes = kGiB}, {50}), "lower --kv-cache-memory-bytes"));
}

TEST(KvPlan, WindowsLetALongerContextFit) {
  const CacheShape shape{.groups = {{}, {.window = 32, .columns = 5}}};
  const KvWishes wishes{.max_model_len = 9999, .shorten_context_to_fit = true, .blocks = 10};
  const KvPlan kv = must(plan(wishes, {100}, shape));
  EXPECT_EQ(kv.whole_lines(), 10);
  EXPECT_EQ(kv.blocks, 60);
  EXPECT_EQ(kv.max_model_len, (60 - 5 * 3) * 16);
}

TEST(KvPlan, BlocksThatAreAskedForHoldAsManyTokensBesideAState) {
  const CacheShape shape{.groups = {{}}, .state_blocks = 7};
  const KvPlan kv = must(plan({.max_model_len = 160, .blocks = 10}, {100}, shape));
  EXPECT_EQ(kv.whole_lines(), 10);
  EXPECT_EQ(kv.blocks, 24);
  EXPECT_TRUE(fails_with(plan({.max_model_len = 16}, {14}, shape), "no memory"));
}

TEST(KvPlan, AnEncoderNeedsNone) {
  const std::vector<protocol::RankReport> ranks(1);
  EXPECT_EQ(must(plan_kv({.max_model_len = 512}, ranks)), KvPlan{.max_model_len = 512});
}

}  // namespace
}  // namespace relight::engine
