#include "commands/bench/roofline_report.h"

#include <algorithm>
#include <array>

namespace relight::bench {
namespace {

constexpr double kGiga = 1e9;
constexpr std::array<std::string_view, 6> kEncodingNames = {"float", "fp8",   "int8",
                                                            "int4",  "mxfp4", "nvfp4"};
constexpr std::string_view kRow = "{:<18} {:>9} {:>7} {:>7} {:>8} {:>9}  {}";

std::string percent(double share) { return fmt::format("{:.1f}%", share * 100); }

// An operation can read and compute at once, so the slower of the two is its limit.
double least_seconds(const backend::Work& work, const Peaks& peaks) {
  return std::max(peaks.seconds_to_read(work), peaks.seconds_to_compute(work));
}

json::object add_row(const OperationProfile& operation, double least, double step_seconds,
                     const Peaks& peaks, std::string& table) {
  const auto& [name, seconds, work] = operation;
  json::object fields = {{"name", name},
                         {"seconds", seconds},
                         {"share_of_step", seconds / step_seconds},
                         {"bytes", work.bytes},
                         {"arithmetic", work.total_operations()}};
  table +=
      fmt::format("{:<18} {:>9.3f} {:>7}", name, seconds * 1000, percent(seconds / step_seconds));
  if (least > 0) {
    const std::string_view limit =
        peaks.seconds_to_read(work) > peaks.seconds_to_compute(work) ? "bandwidth" : "arithmetic";
    fields["limit"] = limit;
    fields["share_of_limit"] = least / seconds;
    table +=
        fmt::format(" {:>7.1f} {:>8.1f} {:>9}  {}", work.bytes / seconds / kGiga,
                    work.total_operations() / seconds / kGiga, percent(least / seconds), limit);
  }
  table += '\n';
  return fields;
}

json::object add_step(const ProfiledStep& step, const Peaks& peaks, std::string& table) {
  table += fmt::format("\n{}: {} {} a step, {:.1f} tokens/s\n", step.name, step.tokens,
                       step.tokens == 1 ? "token" : "tokens", step.tokens / step.seconds);
  table += fmt::format(kRow, "operation", "ms", "of step", "GB/s", "Gop/s", "of limit", "limit\n");

  json::array operations;
  OperationProfile whole{.name = "whole step", .seconds = step.seconds};
  double whole_least = 0;
  for (const OperationProfile& operation : step.operations) {
    const double least = least_seconds(operation.work, peaks);
    operations.push_back(add_row(operation, least, step.seconds, peaks, table));
    whole.work += operation.work;
    whole_least += least;
  }
  json::object fields = add_row(whole, whole_least, step.seconds, peaks, table);
  fields["name"] = step.name;
  fields["tokens"] = step.tokens;
  fields["operations"] = std::move(operations);
  return fields;
}

}  // namespace

double Peaks::seconds_to_compute(const backend::Work& work) const {
  if (operations_per_second.empty()) return 0;
  double seconds = work.float32_operations == 0 ? 0 : work.float32_operations / float32_per_second;
  for (const auto& [encoding, count] : work.operations) {
    seconds += count / operations_per_second.at(encoding);
  }
  return seconds;
}

void report_roofline(const Peaks& peaks, std::span<const ProfiledStep> steps, Report& report) {
  report.figure("Memory bandwidth (GB/s)", "bandwidth_gb_per_s", peaks.bytes_per_second / kGiga);
  for (const auto& [encoding, rate] : peaks.operations_per_second) {
    const std::string_view name = kEncodingNames[static_cast<size_t>(encoding)];
    report.figure(fmt::format("Arithmetic peak, {} weights (Gop/s)", name),
                  fmt::format("peak_{}_gop_per_s", name), rate / kGiga);
  }
  if (peaks.float32_per_second > 0) {
    report.figure("Arithmetic peak, float32 states (Gop/s)", "peak_float32_gop_per_s",
                  peaks.float32_per_second / kGiga);
  }
  json::array described;
  for (const ProfiledStep& step : steps) described.push_back(add_step(step, peaks, report.table));
  report.fields["steps"] = std::move(described);
}

}  // namespace relight::bench
