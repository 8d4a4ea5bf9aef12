#include <gmock/gmock.h>

#include "commands/bench/roofline_report.h"

namespace relight::bench {
namespace {

TEST(Work, AMatrixIsReadOnceForAllRows) {
  const Work work = matrix_work({.bytes = 100, .values = 200, .encoding = Encoding::kInt4}, 3);
  EXPECT_EQ(work.bytes, 100);
  EXPECT_EQ(work.operations.at(Encoding::kInt4), 2 * 200 * 3);
}

TEST(Work, MoreRowsReachMoreExperts) {
  const PackedMatrix experts{.bytes = 100, .values = 50, .experts = 8};
  EXPECT_DOUBLE_EQ(matrix_work(experts, 1, 2).bytes, 200);
  EXPECT_DOUBLE_EQ(matrix_work(experts, 2, 2).bytes, 350);
  EXPECT_DOUBLE_EQ(matrix_work(experts, 1000, 2).bytes, 800);
  EXPECT_EQ(matrix_work(experts, 1000, 2).total_operations(), 2 * 50 * 2 * 1000);
}

TEST(Work, AttentionIsCausalAndKeepsToItsWindow) {
  backend::Attention attention{.heads = 4, .kv_heads = 2, .head_size = 8};
  const std::vector<backend::SequenceSpan> sequences = {{.count = 3, .first_position = 0},
                                                        {.count = 2, .first_position = 9}};
  Work work = attention_work(attention, sequences, 2);
  EXPECT_EQ(work.bytes, (3 + 11) * 2 * 16 * 2);
  EXPECT_EQ(work.total_operations(), (1 + 2 + 3 + 10 + 11) * 4 * 16 * 2);

  attention.window = 2;
  work = attention_work(attention, sequences, 2);
  EXPECT_EQ(work.bytes, (3 + 3) * 2 * 16 * 2);
  EXPECT_EQ(work.total_operations(), (1 + 2 + 2 + 2 + 2) * 4 * 16 * 2);
}

TEST(RooflineReports, EachOperationIsHeldToItsOwnLimit) {
  const Peaks peaks{10, {{Encoding::kFloat, 100}, {Encoding::kInt8, 400}}};
  const std::vector<ProfiledStep> steps = {
      {.name = "decode",
       .tokens = 1,
       .seconds = 10,
       .operations = {{"reads", 5, {40, {{Encoding::kFloat, 100}}}},
                      {"computes", 4, {10, {{Encoding::kFloat, 100}, {Encoding::kInt8, 400}}}},
                      {"other", 1, {}}}}};
  Report report;
  report_roofline(peaks, steps, report);

  const json::value& step = report.fields.at("steps").at(0);
  EXPECT_EQ(step.at_pointer("/operations/0/limit"), "bandwidth");
  EXPECT_EQ(step.at_pointer("/operations/0/share_of_limit"), 0.8);
  EXPECT_EQ(step.at_pointer("/operations/1/limit"), "arithmetic");
  EXPECT_EQ(step.at_pointer("/operations/1/share_of_limit"), 0.5);
  EXPECT_EQ(step.at_pointer("/operations/2/share_of_step"), 0.1);
  EXPECT_FALSE(step.at_pointer("/operations/2").as_object().contains("limit"));
  EXPECT_EQ(step.at("share_of_limit"), 0.6);
}

}  // namespace
}  // namespace relight::bench
