#include "common/base/memory/arena.h"

#include <gtest/gtest.h>

#include "common/base/numeric.h"
#include "tests/support/results.h"

namespace relight {
namespace {

Arena open_arena(Vault& vault) {
  return must(Arena::open("weights", must(host_address_space()), vault));
}

TEST(Arena, TheNextWorkerFindsEachSpanAndKnowsWhichWereFinished) {
  LocalVault vault;
  {
    Arena first = open_arena(vault);
    must(first.claim("whole", 100)).data[99] = std::byte{7};
    first.mark_complete("whole");
    must(first.claim("cut short", 100));
  }
  Arena second = open_arena(vault);
  EXPECT_FALSE(must(second.claim("cut short", 100)).complete);
  const Arena::Span whole = must(second.claim("whole", 100));
  EXPECT_TRUE(whole.complete);
  EXPECT_EQ(whole.data[99], std::byte{7});
  EXPECT_EQ(second.used_bytes(), Arena::kAlignment + 100);
}

TEST(Arena, ASpanMayCrossChunksAndLieBeyondTwoGiB) {
  constexpr size_t kSize = (2 * kGiB) + 5;
  LocalVault vault;
  must(open_arena(vault).claim("large", kSize));
  Arena first = open_arena(vault);
  Arena second = open_arena(vault);
  must(first.claim("large", kSize)).data[kSize - 1] = std::byte{9};
  EXPECT_EQ(must(second.claim("large", kSize)).data[kSize - 1], std::byte{9});
}

TEST(Arena, RefusesASpanThatChangedItsSize) {
  LocalVault vault;
  Arena arena = open_arena(vault);
  must(arena.claim("lm_head", 100));
  EXPECT_TRUE(fails_with(arena.claim("lm_head", 101), "lm_head changed its size"));
}

TEST(ArenaDeathTest, AStrayWriteCannotChangeProtectedWeights) {
  LocalVault vault;
  Arena arena = open_arena(vault);
  volatile std::byte* weight = must(arena.claim("weight", 1)).data;
  ASSERT_TRUE(arena.protect(Access::kReadOnly));
  EXPECT_DEATH(*weight = std::byte{1}, "");
}

}  // namespace
}  // namespace relight
