#include <gtest/gtest.h>

#include <array>

#include "front/core/cache/block_hash.h"
#include "front/core/cache/block_pool.h"
#include "front/core/drafts/drafter.h"

namespace relight::core {
namespace {

using Tokens = std::vector<Token>;

// The first two vectors of SipHash's reference implementation.
TEST(BlockHash, IsSipHash) {
  const BlockHash key{.low = 0x0706050403020100, .high = 0x0f0e0d0c0b0a0908};
  EXPECT_EQ(sip_hash(key, {}), (BlockHash{0xe6a825ba047f81a3, 0x930255c71472f66d}));
  EXPECT_EQ(sip_hash(key, std::array{std::byte{0}}),
            (BlockHash{0x44af996bd8c187da, 0x45fc229b11597634}));
}

TEST(BlockHash, DependsOnTheServersSecret) {
  EXPECT_NE(root_hash(1, protocol::kNoAdapter, ""), root_hash(2, protocol::kNoAdapter, ""));
}

Entry leave_in_cache(BlockPool& pool, uint64_t contents, int32_t blocks, Prospect prospect) {
  const Entry entry = pool.allocate(blocks);
  pool.cache(entry, {contents}, prospect);
  pool.release(entry);
  return entry;
}

TEST(BlockPool, EvictsTheLeastRecentlyUsedBlockOnlyWhenNoneIsEmpty) {
  BlockPool pool(3);
  for (uint64_t contents : {10, 11}) leave_in_cache(pool, contents, 1, Prospect::kGood);
  pool.share(*pool.find({10}));
  pool.release(*pool.find({10}));

  EXPECT_EQ(pool.allocate(1), 2);
  EXPECT_EQ(pool.allocate(1), 1);
  EXPECT_FALSE(pool.find({11}));
  EXPECT_EQ(pool.find({10}), 0);
  EXPECT_EQ(pool.free_blocks(), 1);
}

TEST(BlockPool, AFloodOfSlimProspectsTakesOnlyHalf) {
  BlockPool pool(40);
  for (uint64_t contents = 0; contents < 10; ++contents) {
    leave_in_cache(pool, contents, 4, Prospect::kGood);
  }
  for (uint64_t contents = 100; contents < 500; ++contents) {
    leave_in_cache(pool, contents, 1, Prospect::kSlim);
  }
  EXPECT_EQ(pool.free_blocks(), 40);
  EXPECT_FALSE(pool.find({4}));
  EXPECT_TRUE(pool.find({5}));
}

TEST(NgramDrafter, PrefersTheLongestMatchAndThenTheLatest) {
  EXPECT_EQ(make_ngram_drafter(1, 3)->propose(Tokens{1, 2, 3, 7, 8, 3, 9, 2, 3}, 2),
            (Tokens{7, 8}));
  EXPECT_EQ(make_ngram_drafter(1, 1)->propose(Tokens{1, 2, 3, 7, 8, 3, 9, 2, 3}, 2),
            (Tokens{9, 2}));
  EXPECT_EQ(make_ngram_drafter(3, 4)->propose(Tokens{1, 2, 3, 7, 8, 3, 9, 2, 3}, 2), Tokens{});
}

TEST(NgramDrafter, FindsWhatWasAddedSinceItsLastCallAndContinuesALoop) {
  const auto drafter = make_ngram_drafter(2, 2);
  EXPECT_EQ(drafter->propose(Tokens{1}, 4), Tokens{});
  EXPECT_EQ(drafter->propose(Tokens{1, 5, 6}, 4), Tokens{});
  EXPECT_EQ(drafter->propose(Tokens{1, 5, 6, 5, 6}, 5), (Tokens{5, 6, 5, 6, 5}));
}

class AlwaysGuessesOne final : public Drafter {
 public:
  Tokens propose(std::span<const Token> /*tokens*/, int32_t limit) override {
    return Tokens(limit, 1);
  }
};

TEST(PacedDrafter, HoldsBackWhileWrongAndResumesSoonOnceRight) {
  PacedDrafter drafter(std::make_unique<AlwaysGuessesOne>());
  Tokens tokens;
  const auto drafted_in = [&](int steps, Token sampled) {
    size_t total = 0;
    for (int step = 0; step < steps; ++step) {
      const size_t size = drafter.propose(tokens, 8).size();
      tokens.insert(tokens.end(), sampled == 1 ? size + 1 : 1, sampled);
      total += size;
    }
    return total;
  };
  EXPECT_LT(drafted_in(1000, 2), 6);
  EXPECT_GT(drafted_in(5, 1), 0);
  drafted_in(10, 1);
  EXPECT_EQ(drafted_in(10, 1), 80);
}

}  // namespace
}  // namespace relight::core
