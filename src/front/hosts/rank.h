#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/ipc/channel.h"
#include "common/protocol/messages.h"
#include "front/hosts/host.h"

namespace relight::ipc {

// What the front knows of the worker that fills a rank in one epoch.
struct RankWorker {
  int32_t pid = 0;
  Channel link;
  std::string ticket;  // Until a remote worker has used it.
  LifeSigns signs;
  int32_t unanswered_stops = 0;

  // Its answers to what some other rank has yet to answer.
  std::deque<protocol::FromWorker> answers;
};

struct Rank {
  Host* host = nullptr;
  Seat seat = 0;
  // As its first worker measured them. A later one finds the memory taken by its own weights and
  // KV.
  int64_t memory_budget = 0;
  std::optional<int64_t> bytes_left;
  RankWorker worker;
};

// The rank that the others are waiting for.
int32_t find_slowest(std::span<const Rank> ranks);

// One result from those of all ranks: the sampler's rows, less any that another rank could not
// compute, every block that any rank found damaged, and the copies that all have ended.
protocol::StepResult merge_results(std::vector<protocol::StepResult> results, size_t sampler);

// The blocks that every rank has, and the labels on which all agree.
protocol::Inventory common_inventory(std::span<const protocol::KvAttached> ranks);

}  // namespace relight::ipc
