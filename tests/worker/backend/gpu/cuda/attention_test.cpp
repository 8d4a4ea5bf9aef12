#include "tests/worker/backend/gpu/cuda/cases.h"

namespace relight::backend::test {
namespace {

TEST_P(Paths, AttentionIsRightWithEveryBuildOfFlashInfer) {
  for (const int32_t size : {64, 128, 256}) {
    for (const bool fp8_cache : {false, true}) {
      AttentionCase sequence(target(), {.heads = 6, .kv_heads = 2, .head_size = size}, 75,
                             fp8_cache);
      sequence.expect_right({52, 2});
      sequence.expect_damage_to_show();
    }
  }
}

TEST_P(Paths, DecodingSplitsContextsUnderWindowsAndCaps) {
  AttentionCase(target(), {.heads = 20, .kv_heads = 1, .head_size = 64}, 290).expect_right({15, 2});
  for (const int32_t window : {30, 270}) {
    const Attention attention{
        .heads = 4, .kv_heads = 1, .head_size = 64, .window = window, .softcap = 2};
    AttentionCase(target(), attention, 530).expect_right({41, 2});
  }
}

// The first window lies in two chunks for some rows and in one for others. The second passes one.
TEST_P(Paths, AShortTurnSplitsItsLongContext) {
  for (const int32_t window : {0, 20, 600}) {
    const Attention attention{.heads = 1, .kv_heads = 1, .head_size = 64, .window = window};
    AttentionCase(target(), attention, 1060).expect_right({50});
  }
}

TEST_P(Paths, AttentionGivesTheSameBitsWhereverStepsBeginAndEnd) {
  if (!target().is_invariant) GTEST_SKIP();
  for (const int32_t window : {0, 100}) {
    const Attention attention{.heads = 3, .kv_heads = 1, .head_size = 64, .window = window};
    AttentionCase sequence(target(), attention, 1140);
    const Table all = sequence.run(130);
    for (const auto& [count, end] : {std::pair(1, 1024), {1, 1025}, {5, 1027}, {30, 1139}}) {
      const auto last = all.end() - (1140 - end);
      EXPECT_TRUE(sequence.run(count, end) == Table(last - count, last))
          << count << " rows up to " << end << ", window " << window;
    }
  }
}

TEST_P(Paths, HoppersAttentionIsRight) {
  if (target().is_invariant) GTEST_SKIP();
  const AsHopper hopper;
  AttentionCase(target(), {.heads = 2, .kv_heads = 1, .head_size = 128, .window = 90}, 150)
      .expect_right({140});
  AttentionCase(target(), {.heads = 1, .kv_heads = 1, .head_size = 128}, 40).expect_right({20});
}

TEST_P(Paths, AttentionReachesKvPastTwoToTheThirtyOneValues) {
  for (const int32_t size : {64, 48}) {
    const int32_t blocks = (int64_t{1} << 31) / (int64_t{2} * 16 * size) + 100;
    AttentionCase sequence(target(), {.heads = 2, .kv_heads = 1, .head_size = size}, 40, false,
                           blocks);
    sequence.expect_right({40, 2});
    sequence.expect_damage_to_show();
  }
}

}  // namespace
}  // namespace relight::backend::test
