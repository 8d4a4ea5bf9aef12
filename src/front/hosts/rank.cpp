#include "front/hosts/rank.h"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

namespace relight::ipc {
namespace {

void merge_copies(protocol::CopyReport& merged, const protocol::CopyReport& other) {
  merged.ended.resize(std::min(merged.ended.size(), other.ended.size()));
  for (size_t i = 0; i < merged.ended.size(); ++i) {
    merged.ended[i] = std::min(merged.ended[i], other.ended[i]);
  }
  merged.failed.insert(merged.failed.end(), other.failed.begin(), other.failed.end());
  merged.store_seconds += other.store_seconds;
  merged.load_seconds += other.load_seconds;
}

}  // namespace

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
    if (&other != &results[sampler]) merge_copies(merged.copies, other.copies);
    damaged.insert(damaged.end(), other.damaged_blocks.begin(), other.damaged_blocks.end());
    for (size_t i = 0; i < std::min(other.rows.size(), merged.rows.size()); ++i) {
      if (!other.rows[i].finite) merged.rows[i] = {.finite = false};
    }
  }
  std::ranges::sort(damaged);
  damaged.erase(std::ranges::unique(damaged).begin(), damaged.end());
  return merged;
}

protocol::Inventory common_inventory(std::span<const protocol::KvAttached> ranks) {
  protocol::Inventory common = ranks.front().inventory;
  for (const protocol::KvAttached& rank : ranks) {
    const protocol::Inventory& own = rank.inventory;
    common.host_blocks = std::max(std::min(common.host_blocks, own.host_blocks), 0);
    common.disk_blocks = std::max(std::min(common.disk_blocks, own.disk_blocks), 0);
    const std::vector<protocol::Label> so_far = std::exchange(common.labels, {});
    std::ranges::set_intersection(so_far, own.labels, std::back_inserter(common.labels));
  }
  return common;
}

}  // namespace relight::ipc
