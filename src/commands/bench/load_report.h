#pragma once

// What a load's exchanges come to, under vLLM's names and definitions.

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "commands/bench/load.h"
#include "commands/bench/report.h"

namespace relight::bench {

enum class Latency : uint8_t { kFirstToken, kPerToken, kBetweenTokens, kEndToEnd };

// As flags and JSON spell them, in the same order.
inline constexpr std::array<std::string_view, 4> kLatencyNames = {"ttft", "tpot", "itl", "e2el"};

struct LoadReportSettings {
  std::vector<Latency> latencies = {Latency::kFirstToken, Latency::kPerToken,
                                    Latency::kBetweenTokens};
  std::vector<double> percentiles = {99};
  std::map<Latency, double> goodput_limits;  // In milliseconds.
  bool detailed = false;                     // The JSON describes every request.
};

// Every exchange that succeeded must have both of its token counts.
void report_load(std::span<const Exchange> exchanges, const LoadReportSettings& settings,
                 Report& report);

}  // namespace relight::bench
