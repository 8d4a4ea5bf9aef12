// Memory on a card whose allocations are small, so that small tests need several.

#include <gtest/gtest.h>

#include <atomic>
#include <deque>

#include "tests/support/results.h"
#include "tests/worker/backend/gpu/vulkan/targets.h"
#include "tests/worker/backend/rig.h"

namespace relight::backend::test {
namespace {

constexpr int64_t kLargestAllocation = 17 * kMiB;

class VulkanMemoryLimits : public testing::Test {
 protected:
  static const Target& target() {
    static const Target small = [] {
      vulkan::Card card = first_card();
      card.largest_allocation = kLargestAllocation;
      return target_on(card, "small", DType::kF32);
    }();
    return small;
  }

  Random random{1};
  LocalVault vault;
  RigOptions options{.vault = &vault};
};

TEST_F(VulkanMemoryLimits, ACacheInPiecesIsAttendedToCheckedAndFoundAgain) {
  constexpr int32_t kLength = 48;
  constexpr int32_t kBlocks = 5000;  // Of 8 KiB.
  const Attention attention{.heads = 2, .kv_heads = 1, .head_size = 64, .scale = 0.125F};
  const Table qkv = random.table(kLength, attention.row_width());
  const std::vector<int32_t> blocks = {kBlocks - 1, 3, kBlocks / 2};
  const std::vector<SequenceSpan> span = {{.count = kLength, .blocks = blocks}};
  for (const bool is_first : {true, false}) {
    Rig rig(target(), options);
    const Input in = rig.input(qkv);
    const Activations out = rig.activations(128);
    EXPECT_EQ(rig.finish({.kv = {KvShape::of(attention)}}, kBlocks), !is_first);
    ASSERT_GT(kBlocks * rig->caches().bytes_per_block(), 2 * kLargestAllocation);
    rig.step(in, {.tokens = count_up(kLength), .sequences = span}, [&] {
      if (is_first) rig.ops().attention.rope_and_store_kv(in.activations, attention);
      rig.ops().attention.paged_attention(out, in.activations, attention);
    });
    EXPECT_TRUE(is_near(rig.read(out, kLength),
                        reference::attend(qkv, attention, {.rope = Table(kLength)}),
                        target().tolerance));
    if (is_first) continue;
    must(rig->caches().damage(blocks[2]));
    const std::vector<BlockCheck> checks = {{blocks[0], 16}, {blocks[1], 16}, {blocks[2], 16}};
    EXPECT_EQ(must(rig->caches().find_damaged(checks)), std::vector{blocks[2]});
  }
}

// Row i of matrix m starts with m + i.
class CountingMatrix final : public MatrixSource {
 public:
  CountingMatrix(int64_t rows, int64_t columns, int number)
      : layout_{.rows = rows, .columns = columns, .float_type = DType::kF32}, number_(number) {}

  const MatrixLayout& layout() const override { return layout_; }
  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    was_read = true;
    for (int64_t i = 0; i < count; ++i) {
      reinterpret_cast<float*>(out.values.data())[i * layout_.columns] =
          static_cast<float>(number_ + first_row + i);
    }
  }

  mutable std::atomic<bool> was_read = false;

 private:
  MatrixLayout layout_;
  int number_;
};

TEST_F(VulkanMemoryLimits, NoMatrixCrossesTheEndOfAnAllocation) {
  constexpr int kColumns = 256;
  for (const bool is_first : {true, false}) {
    Rig rig(target(), options);
    // Twelve that share chunks, which they do not divide, and one that has its own.
    std::deque<CountingMatrix> matrices;
    std::vector<const Weight*> tables;
    for (int number = 0; number < 13; ++number) {
      matrices.emplace_back(number < 12 ? 1600 : 4000, kColumns, number);
      tables.push_back(rig.load(matrices.back(), WeightUse::kTable));
      EXPECT_EQ(matrices.back().was_read, is_first);
    }
    Input in{.activations = rig.activations(kColumns), .residual = rig.activations(kColumns)};
    rig.finish();
    for (int number = 0; number < 13; ++number) {
      in.table = tables[number];
      const Table rows = rig.run(in, std::vector{0, 1599}, in.activations, [] {});
      EXPECT_EQ(rows[0][0], number);
      EXPECT_EQ(rows[1][0], number + 1599);
    }
  }
}

TEST_F(VulkanMemoryLimits, ExpertsMayTakeSeveralAllocationsAndOneMatrixMayNot) {
  Rig rig(target(), options);
  const CountingMatrix expert(1024, 2048, 0);
  const std::vector<const MatrixSource*> experts(3, &expert);
  EXPECT_TRUE(rig->weights().load_experts("experts", experts, WeightUse::kLinear));
  const CountingMatrix large(4096, 2048, 0);
  EXPECT_TRUE(
      fails_with(rig->weights().load_matrix("large", large, WeightUse::kLinear), "takes 0.03 GiB"));
  EXPECT_FALSE(large.was_read);
}

}  // namespace
}  // namespace relight::backend::test
