#include "commands/bench/load.h"

#include <gmock/gmock.h>

#include <cmath>

#include "commands/bench/load_report.h"
#include "commands/bench/samples.h"
#include "tests/support/results.h"

namespace relight::bench {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;

// The expected values are NumPy's.
TEST(Samples, InterpolateBetweenNeighbours) {
  const Samples samples({10, 1, 4, 2});
  EXPECT_DOUBLE_EQ(samples.mean(), 4.25);
  EXPECT_DOUBLE_EQ(samples.median(), 3);
  EXPECT_NEAR(samples.deviation(), 3.49106001, 1e-8);
  EXPECT_NEAR(samples.percentile(99), 9.82, 1e-12);
  EXPECT_EQ(samples.percentile(0), 1);
  EXPECT_EQ(samples.percentile(100), 10);
  EXPECT_EQ(Samples({}).percentile(99), 0);
}

double variation_of_gaps(const std::vector<Duration>& times) {
  std::vector<double> gaps;
  for (size_t i = 1; i < times.size(); ++i) gaps.push_back(to_seconds(times[i] - times[i - 1]));
  const Samples samples(gaps);
  return samples.deviation() / samples.mean();
}

TEST(Arrivals, KeepTheRateWhateverTheBurstiness) {
  EXPECT_THAT(arrival_times(3, {}, 1), Each(0s));
  for (const double burstiness : {0.25, 1.0, 4.0, HUGE_VAL}) {
    SCOPED_TRACE(burstiness);
    const Pace pace{.requests_per_second = 100, .burstiness = burstiness};
    const std::vector<Duration> times = arrival_times(20'000, pace, 1);
    EXPECT_TRUE(std::ranges::is_sorted(times));
    EXPECT_NEAR(to_seconds(times.back()), 200, 1e-6);
    EXPECT_NEAR(variation_of_gaps(times), 1 / std::sqrt(burstiness), 0.08);
    EXPECT_EQ(times, arrival_times(20'000, pace, 1));
  }
}

// Chunk i comes after i + 1 ms.
Exchange exchange_of(std::initializer_list<std::string_view> chunks) {
  Exchange exchange;
  Duration now{};
  for (const std::string_view chunk : chunks)
    exchange.add_chunk(must(parse_json(chunk)), now += 1ms);
  return exchange;
}

TEST(Exchanges, AnnouncementsAreNoOutput) {
  const Exchange exchange = exchange_of({
      R"({"choices": [{"delta": {"role": "assistant", "content": ""}}]})",
      R"({"choices": [{"delta": {"reasoning": "a"}, "finish_reason": null}]})",
      R"({"choices": [{"delta": {"content": ""}}]})",
      R"({"choices": [{"delta": {"content": "b"}}]})",
      R"({"choices": [{"delta": {}, "finish_reason": "stop"}]})",
      R"({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}})",
  });
  EXPECT_THAT(exchange.outputs, ElementsAre(2ms, 3ms, 4ms));
  EXPECT_EQ(exchange.ended, 5ms);
  EXPECT_EQ(exchange.text, "ab");
  EXPECT_EQ(exchange.prompt_tokens, 7);
  EXPECT_EQ(exchange.output_tokens, 3);
}

TEST(Exchanges, AnEmptyReplyStillHasAFirstToken) {
  const Exchange exchange =
      exchange_of({R"({"choices": [{"text": "", "finish_reason": "stop"}], "usage": null})"});
  EXPECT_THAT(exchange.outputs, ElementsAre(1ms));
  EXPECT_FALSE(exchange.output_tokens);
}

TEST(LoadReports, FailuresCountOnlyTowardsTheDuration) {
  const std::vector<Exchange> exchanges = {
      {.outputs = {100ms, 110ms, 160ms}, .ended = 160ms, .prompt_tokens = 10, .output_tokens = 4},
      {.sent = 100ms, .outputs = {400ms}, .ended = 400ms, .prompt_tokens = 20, .output_tokens = 1},
      {.sent = 400ms, .outputs = {401ms}, .ended = 2s, .error = "It broke."}};
  Report report;
  report_load(exchanges,
              {.latencies = {Latency::kFirstToken, Latency::kPerToken, Latency::kBetweenTokens,
                             Latency::kEndToEnd},
               .percentiles = {99.5},
               .goodput_limits = {{Latency::kFirstToken, 200}},
               .detailed = true},
              report);

  const std::map<std::string, double> expected = {{"completed", 2},
                                                  {"failed", 1},
                                                  {"duration", 2},
                                                  {"max_concurrent_requests", 2},
                                                  {"request_throughput", 1},
                                                  {"request_goodput", 0.5},
                                                  {"output_throughput", 2.5},
                                                  {"total_token_throughput", 17.5},
                                                  {"mean_ttft_ms", 200},
                                                  {"p99.5_ttft_ms", 299},
                                                  {"std_ttft_ms", 100},
                                                  {"mean_tpot_ms", 20},
                                                  {"median_itl_ms", 30},
                                                  {"mean_e2el_ms", 230}};
  for (const auto& [key, value] : expected) {
    EXPECT_NEAR(report.fields.at(key).to_number<double>(), value, 1e-9) << key;
  }
  EXPECT_EQ(to_json(report.fields.at("errors")), R"(["","","It broke."])");
  EXPECT_THAT(report.table, testing::ContainsRegex("P99.5 TTFT \\(ms\\): +299.00"));
}

}  // namespace
}  // namespace relight::bench
