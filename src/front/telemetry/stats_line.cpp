#include "front/telemetry/stats_line.h"

#include <algorithm>

#include "common/base/logging/log.h"

namespace relight::engine {

StatsLine::StatsLine(const options::LogSettings& settings, ipc::DeviceKind device, Metrics& metrics)
    : settings_(settings), device_(device), metrics_(metrics) {}

void StatsLine::tick(Time now, std::span<const core::ReplicaStats> replicas) {
  if (last_.empty()) {
    last_.resize(replicas.size());
    last_time_ = now;
  }
  if (now - last_time_ < settings_.stats_interval || now == last_time_) return;
  for (int32_t replica = 0; replica < std::ssize(replicas); ++replica) {
    last_[replica] = report(replica, replicas[replica], to_seconds(now - last_time_));
  }
  last_time_ = now;
}

StatsLine::Reading StatsLine::report(int32_t replica, const core::ReplicaStats& stats,
                                     double seconds) {
  const Reading& last = last_[replica];
  const Metrics::TokenTotals tokens = metrics_.token_totals(replica);
  const auto queries = static_cast<double>(stats.prefix_queries - last.stats.prefix_queries);
  const auto hits = static_cast<double>(stats.prefix_hits - last.stats.prefix_hits);
  const Metrics::Averages averages{
      .prompt_tokens_per_second = (tokens.computed_prompt - last.tokens.computed_prompt) / seconds,
      .generated_tokens_per_second = (tokens.generated - last.tokens.generated) / seconds,
      .prefix_hit_rate = queries > 0 ? hits / queries : last.hit_rate};
  metrics_.set_averages(replica, averages);

  const bool busy = averages.prompt_tokens_per_second + averages.generated_tokens_per_second > 0 ||
                    stats.running + stats.waiting > 0;
  const uint64_t preemptions = stats.preemptions - last.stats.preemptions;
  if (settings_.log_stats) {
    log::write(
        busy || last.busy ? log::Level::kInfo : log::Level::kDebug,
        fmt::format("Engine {:03}: Avg prompt throughput: {:.1f} tokens/s, Avg generation "
                    "throughput: {:.1f} tokens/s, Running: {} reqs, Waiting: {} reqs, {}{} KV "
                    "cache usage: {:.1f}%, Prefix cache hit rate: {:.1f}%",
                    replica, averages.prompt_tokens_per_second,
                    averages.generated_tokens_per_second, stats.running, stats.waiting,
                    preemptions > 0 ? fmt::format("Preemptions: {}, ", preemptions) : "",
                    ipc::facts_of(device_).is_gpu ? "GPU" : "CPU",
                    100.0 * stats.blocks_in_use / std::max(stats.blocks, 1),
                    100 * averages.prefix_hit_rate));
  }
  return {.tokens = tokens, .stats = stats, .hit_rate = averages.prefix_hit_rate, .busy = busy};
}

}  // namespace relight::engine
