#include "edge/fronts/metrics_ledger.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace relight::edge {
namespace {

using testing::HasSubstr;

std::string front_metrics(int tokens, int running) {
  return fmt::format(
      "# HELP tokens_total Tokens.\n# TYPE tokens_total counter\ntokens_total{{m=\"a b\"}} {}\n"
      "# TYPE vllm:num_requests_running gauge\nvllm:num_requests_running {}\n"
      "# TYPE relight:serving gauge\nrelight:serving 1\n",
      tokens, running);
}

std::string report_of(const MetricsLedger& ledger, const std::vector<std::string>& live) {
  return ledger.report(std::vector<std::string_view>(live.begin(), live.end())).text();
}

TEST(MetricsLedger, OneFrontsMetricsPassUnchanged) {
  EXPECT_EQ(report_of({}, {front_metrics(123456789, 2)}), front_metrics(123456789, 2));
}

TEST(MetricsLedger, CountersOutliveFrontsAndGaugesDoNot) {
  MetricsLedger ledger;
  ledger.retire(front_metrics(10, 7));
  ledger.retire("");
  ledger.retire(front_metrics(5, 7));
  EXPECT_THAT(report_of(ledger, {""}),
              testing::AllOf(HasSubstr("} 15\n"), HasSubstr("serving 0\n")));
  EXPECT_EQ(report_of(ledger, {front_metrics(1, 2)}), front_metrics(16, 2));
  EXPECT_EQ(report_of(ledger, {front_metrics(1, 2), front_metrics(2, 3)}), front_metrics(18, 5));
}

TEST(MetricsLedger, AHistogramThatGainsBucketsStaysCumulative) {
  const auto histogram = [](std::initializer_list<std::pair<const char*, int>> buckets) {
    std::string text = "# TYPE h histogram\n";
    for (const auto& [bound, count] : buckets)
      text += fmt::format("h_bucket{{m=\"a\",le=\"{}\"}} {}\n", bound, count);
    return text;
  };
  MetricsLedger ledger;
  ledger.retire(histogram({{"1", 3}, {"+Inf", 4}}));
  EXPECT_EQ(report_of(ledger, {histogram({{"1", 0}, {"2", 1}, {"+Inf", 1}})}),
            histogram({{"1", 3}, {"2", 4}, {"+Inf", 5}}));
}

TEST(MetricsLedger, ANameStaysInsideItsLabel) {
  EXPECT_EQ(label_value("a\"\\\nb"), R"("a\"\\\nb")");
}

}  // namespace
}  // namespace relight::edge
