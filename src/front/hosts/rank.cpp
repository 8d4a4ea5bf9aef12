#include "front/hosts/rank.h"

#include <algorithm>
#include <tuple>

namespace relight::ipc {

int32_t find_slowest(std::span<const Rank> ranks) {
  const auto liveliness = [](const Rank& rank) {
    const RankWorker& worker = rank.worker;
    return std::tuple(!rank.host->is_quiet(), !worker.signs.frozen, worker.link.is_open(),
                      worker.answers.size(), worker.signs.waits_for_peer, worker.signs.collectives);
  };
  return static_cast<int32_t>(std::ranges::min_element(ranks, {}, liveliness) - ranks.begin());
}

protocol::StepResult merge_results(std::vector<protocol::StepResult> results, size_t sampler) {
  protocol::StepResult merged = std::exchange(results[sampler], {});
  std::vector<protocol::BlockId>& damaged = merged.damaged_blocks;
  for (const protocol::StepResult& other : results) {
    damaged.insert(damaged.end(), other.damaged_blocks.begin(), other.damaged_blocks.end());
    for (size_t i = 0; i < std::min(other.rows.size(), merged.rows.size()); ++i) {
      if (!other.rows[i].finite) merged.rows[i] = {.finite = false};
    }
  }
  std::ranges::sort(damaged);
  damaged.erase(std::ranges::unique(damaged).begin(), damaged.end());
  return merged;
}

}  // namespace relight::ipc
