#include "commands/bench/load_report.h"

#include <algorithm>
#include <cctype>

#include "commands/bench/samples.h"

namespace relight::bench {
namespace {

constexpr std::array<std::string_view, 4> kLatencyTitles = {
    "Time to first token", "Time per output token, after the first", "Inter-token latency",
    "End-to-end latency"};

double milliseconds(Duration duration) { return to_seconds(duration) * 1000; }

// In milliseconds. A reply of one token has no time per token.
std::vector<double> measure(const Exchange& exchange, Latency latency) {
  if (!exchange.error.empty()) return {};
  const std::vector<Duration>& outputs = exchange.outputs;
  std::vector<double> values;
  switch (latency) {
    case Latency::kFirstToken:
      return {milliseconds(outputs.front() - exchange.sent)};
    case Latency::kPerToken:
      if (*exchange.output_tokens <= 1) return {};
      return {milliseconds(exchange.ended - outputs.front()) / (*exchange.output_tokens - 1)};
    case Latency::kBetweenTokens:
      for (size_t i = 1; i < outputs.size(); ++i) {
        values.push_back(milliseconds(outputs[i] - outputs[i - 1]));
      }
      break;
    case Latency::kEndToEnd:
      return {milliseconds(exchange.ended - exchange.sent)};
  }
  return values;
}

bool is_good(const Exchange& exchange, const std::map<Latency, double>& limits) {
  for (const auto& [latency, limit] : limits) {
    for (const double value : measure(exchange, latency)) {
      if (value > limit) return false;
    }
  }
  return exchange.error.empty();
}

int64_t peak_concurrency(std::span<const Exchange> exchanges) {
  std::vector<std::pair<Duration, int>> changes;
  for (const Exchange& exchange : exchanges) {
    changes.emplace_back(exchange.sent, 1);
    changes.emplace_back(exchange.ended, -1);
  }
  std::ranges::sort(changes);
  int64_t open = 0;
  int64_t peak = 0;
  for (const auto& [time, change] : changes) peak = std::max(peak, open += change);
  return peak;
}

void report_totals(std::span<const Exchange> exchanges, const LoadReportSettings& settings,
                   Report& report) {
  int64_t completed = 0;
  int64_t good = 0;
  int64_t input = 0;
  int64_t output = 0;
  Duration last_end{1};
  for (const Exchange& exchange : exchanges) {
    last_end = std::max(last_end, exchange.ended);
    if (!exchange.error.empty()) continue;
    ++completed;
    good += is_good(exchange, settings.goodput_limits) ? 1 : 0;
    input += *exchange.prompt_tokens;
    output += *exchange.output_tokens;
  }
  const double seconds = to_seconds(last_end);
  report.heading("Serving benchmark");
  report.count("Successful requests", "completed", completed);
  report.count("Failed requests", "failed", std::ssize(exchanges) - completed);
  report.count("Peak concurrent requests", "max_concurrent_requests", peak_concurrency(exchanges));
  report.figure("Benchmark duration (s)", "duration", seconds);
  report.count("Total input tokens", "total_input_tokens", input);
  report.count("Total generated tokens", "total_output_tokens", output);
  report.figure("Request throughput (req/s)", "request_throughput", completed / seconds);
  report.fields["request_goodput"] = nullptr;
  if (!settings.goodput_limits.empty()) {
    report.figure("Request goodput (req/s)", "request_goodput", good / seconds);
  }
  report.figure("Output token throughput (tok/s)", "output_throughput", output / seconds);
  report.figure("Total token throughput (tok/s)", "total_token_throughput",
                (input + output) / seconds);
}

void report_latency(std::span<const Exchange> exchanges, Latency latency,
                    std::span<const double> percentiles, Report& report) {
  std::vector<double> values;
  for (const Exchange& exchange : exchanges) {
    std::ranges::copy(measure(exchange, latency), std::back_inserter(values));
  }
  const Samples samples(std::move(values));

  const std::string_view name = kLatencyNames[static_cast<size_t>(latency)];
  std::string capitals(name);
  for (char& letter : capitals) letter = static_cast<char>(std::toupper(letter));
  const auto add = [&](std::string_view label, std::string_view key, double value) {
    report.figure(fmt::format("{} {} (ms)", label, capitals), fmt::format("{}_{}_ms", key, name),
                  value);
  };
  report.heading(kLatencyTitles[static_cast<size_t>(latency)]);
  add("Mean", "mean", samples.mean());
  add("Median", "median", samples.median());
  report.fields[fmt::format("std_{}_ms", name)] = samples.deviation();
  for (const double percent : percentiles) {
    add(fmt::format("P{:g}", percent), fmt::format("p{:g}", percent), samples.percentile(percent));
  }
}

void report_each(std::span<const Exchange> exchanges, json::object& fields) {
  const auto column = [&](std::string_view key, auto value_of) {
    json::array& values = fields[key].emplace_array();
    for (const Exchange& exchange : exchanges) values.emplace_back(value_of(exchange));
  };
  column("input_lens", [](const Exchange& each) { return each.prompt_tokens.value_or(0); });
  column("output_lens", [](const Exchange& each) { return each.output_tokens.value_or(0); });
  column("start_times", [](const Exchange& each) { return to_seconds(each.sent); });
  column("ttfts", [](const Exchange& each) {
    return each.outputs.empty() ? 0 : to_seconds(each.outputs.front() - each.sent);
  });
  column("itls", [](const Exchange& each) {
    json::array gaps;
    for (const double gap : measure(each, Latency::kBetweenTokens)) gaps.push_back(gap / 1000);
    return gaps;
  });
  column("generated_texts", [](const Exchange& each) { return json::string(each.text); });
  column("errors", [](const Exchange& each) { return json::string(each.error); });
}

}  // namespace

void report_load(std::span<const Exchange> exchanges, const LoadReportSettings& settings,
                 Report& report) {
  report_totals(exchanges, settings, report);
  for (const Latency latency : settings.latencies) {
    report_latency(exchanges, latency, settings.percentiles, report);
  }
  if (settings.detailed) report_each(exchanges, report.fields);
}

}  // namespace relight::bench
