// What the host decides without a device.

#include <gmock/gmock.h>

#include <cstdlib>
#include <random>

#include "tests/support/results.h"
#include "worker/backend/gpu/vulkan/plan/attention_plan.h"
#include "worker/backend/gpu/vulkan/plan/product_plan.h"
#include "worker/backend/gpu/vulkan/runtime/choice.h"

namespace relight::backend::vulkan {
namespace {

using testing::ElementsAre;

class VulkanChoice : public testing::Test {
 protected:
  void TearDown() override {
    ::unsetenv("RELIGHT_VULKAN_DEVICES");
    ::unsetenv("RELIGHT_VULKAN_WITHOUT");
  }

  void add(Card::Kind kind, uint8_t uuid, std::vector<std::string> lacks = {}) {
    listed.push_back({.index = static_cast<int32_t>(listed.size()),
                      .uuid = {uuid},
                      .kind = kind,
                      .lacks = std::move(lacks),
                      .matrices = MatrixShape{16, 16, 16}});
  }

  std::vector<int32_t> chosen() const {
    std::vector<int32_t> indices;
    for (const Card& card : must(choose_cards(listed))) indices.push_back(card.index);
    return indices;
  }

  std::vector<Card> listed;
};

TEST_F(VulkanChoice, TakesEachUsableDiscreteCardOnce) {
  add(Card::kIntegrated, 1);
  add(Card::kDiscrete, 2);
  add(Card::kDiscrete, 2);
  add(Card::kDiscrete, 3, {"shaderInt64"});
  add(Card::kDiscrete, 4);
  add(Card::kSoftware, 5);
  EXPECT_THAT(chosen(), ElementsAre(1, 4));
  const std::vector<Card> cards = must(choose_cards(listed));
  EXPECT_EQ(must(card_of_worker(cards, 1, 2)).index, 4);
  EXPECT_TRUE(fails_with(card_of_worker(cards, 0, 3), "has 2 for 3"));
}

TEST_F(VulkanChoice, NeverFallsFromACardThatLacksSomethingToSoftware) {
  EXPECT_TRUE(fails_with(choose_cards(listed), "/dev/dri"));
  add(Card::kSoftware, 1);
  EXPECT_EQ(must(card_of_worker(must(choose_cards(listed)), 3, 4)).index, 0);
  add(Card::kDiscrete, 2, {"shaderInt64"});
  EXPECT_TRUE(fails_with(choose_cards(listed), "lacks shaderInt64"));
}

TEST_F(VulkanChoice, FollowsTheEnvironmentOrNamesItsMistake) {
  add(Card::kDiscrete, 1);
  add(Card::kIntegrated, 2);
  ::setenv("RELIGHT_VULKAN_DEVICES", "1, 0", 1);
  EXPECT_THAT(chosen(), ElementsAre(1, 0));
  ::setenv("RELIGHT_VULKAN_WITHOUT", "matrices", 1);
  EXPECT_FALSE(must(choose_cards(listed)).front().matrices);
  ::setenv("RELIGHT_VULKAN_WITHOUT", "matrix", 1);
  EXPECT_TRUE(fails_with(choose_cards(listed), "not 'matrix'"));
  ::setenv("RELIGHT_VULKAN_DEVICES", "2", 1);
  EXPECT_TRUE(fails_with(choose_cards(listed), "numbered 0 to 1"));
}

// Lavapipe has only the first of these shapes.
TEST(VulkanPlan, SubgroupsCoverATileOfMatricesOnEveryCard) {
  for (const auto& [subgroup, shape] : {std::pair(8, MatrixShape{8, 8, 8}),
                                        {16, {8, 16, 16}},
                                        {32, {16, 16, 16}},
                                        {32, {16, 8, 16}},
                                        {64, {16, 16, 16}}}) {
    for (const int32_t inputs : {1, 2048}) {
      const ProductPlan plan =
          plan_product({.subgroup = subgroup, .matrices = shape}, {.columns = 64}, inputs, false);
      const int32_t height = plan.kernel.constants.at(6) * shape.m;
      const int32_t width = plan.kernel.constants.at(7) * shape.n;
      EXPECT_EQ(plan.inputs % height, 0);
      EXPECT_EQ(plan.rows % width, 0);
      EXPECT_LE(plan.inputs / height * (plan.rows / width), plan.kernel.threads / subgroup);
    }
  }
}

TEST(VulkanPlan, EachRowAttendsToEachSegmentOnceAndInOrder) {
  std::mt19937 random(1);
  const auto below = [&](int32_t end) { return static_cast<int32_t>(random() % end); };
  for (int round = 0; round < 200; ++round) {
    std::vector<SequenceSpan> spans;
    int32_t rows = 0;
    for (int32_t left = 1 + below(6); left > 0; --left, rows += spans.back().count) {
      spans.push_back({.first_row = rows,
                       .count = 1 + below(below(2) == 0 ? 9 : 80),
                       .first_position = below(2000)});
    }
    const int32_t slots = below(60);
    const AttentionPlan plan = plan_attention(spans, rows, slots);
    ASSERT_LE(plan.slots_used, slots);
    ASSERT_LE(std::ssize(plan.items), rows + slots);
    std::vector<int32_t> reached(rows);
    std::vector<int32_t> parts(rows);
    for (const AttentionItem& item : plan.items) {
      for (int32_t row = item.first_row; row < item.first_row + item.rows; ++row) {
        ASSERT_EQ(std::exchange(reached[row], item.end_segment), item.first_segment);
        if (item.slot < 0) continue;
        ASSERT_TRUE(parts[row] == 0 || item.end_segment == item.first_segment + 1);
        ASSERT_EQ(item.slot + (row - item.first_row) * item.slot_step,
                  plan.row_slots[row].first + parts[row]++);
      }
    }
    for (const SequenceSpan& span : spans) {
      for (int32_t row = span.first_row; row < span.first_row + span.count; ++row) {
        ASSERT_GE(reached[row], ceil_div(span.first_position + span.count, kSegment));
        ASSERT_EQ(parts[row], plan.row_slots[row].count);
      }
    }
  }
}

}  // namespace
}  // namespace relight::backend::vulkan
