#include <gmock/gmock.h>

#include "commands/bench/roofline_report.h"

namespace relight::bench {
namespace {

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
