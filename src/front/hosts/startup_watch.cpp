#include "front/hosts/startup_watch.h"

#include <algorithm>

#include "common/base/logging/log.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;

// Hosts are started by hand or by an orchestrator, and may have a model to download.
constexpr Duration kFirstJoinPatience = 30min;
// A driver can take many seconds to create a context or to connect its collectives.
constexpr Duration kDevicePatience = 45s;
constexpr Duration kVouchPeriod = 50ms;
constexpr Duration kHostLinePeriod = 10s;
constexpr Duration kLoadingLinePeriod = 3s;

}  // namespace

bool StartupWatch::observe(Time now, std::span<const Rank> ranks) {
  if (!began_) began_ = last_line_ = last_vouched_ = now;
  bool patient = false;
  const auto homeless =
      std::ranges::find_if(ranks, [](const Rank& rank) { return !rank.host->has_keeper(); });
  if (homeless != ranks.end()) {
    if (is_due(now, kHostLinePeriod)) {
      log::info("Waiting for node {} to join.", homeless->host->node_rank());
    }
    patient = is_first_ && now - *began_ < kFirstJoinPatience;
  } else {
    if (!spawned_) spawned_ = now;
    float loaded = 1;
    bool frozen = false;
    for (const Rank& rank : ranks) {
      loaded = std::min(loaded, rank.worker.signs.loaded_share);
      frozen |= rank.worker.signs.frozen;
      patient |= !rank.worker.signs.device_is_open;
    }
    if (is_due(now, kLoadingLinePeriod)) log::info("Loading weights: {:.0f}%", loaded * 100);
    patient = patient && !frozen && now - *spawned_ < kDevicePatience;
  }
  if (!patient || now - last_vouched_ < kVouchPeriod) return false;
  last_vouched_ = now;
  return true;
}

bool StartupWatch::is_due(Time now, Duration period) {
  if (now - last_line_ < period) return false;
  last_line_ = now;
  return true;
}

}  // namespace relight::ipc
