#include "front/core/tiers/copy_queue.h"

#include <algorithm>
#include <utility>

namespace relight::core {

protocol::CopyId CopyQueue::add(Transfer transfer, const BlockPool& from, const BlockPool& to) {
  protocol::Copy copy{.id = ++last_id_, .route = transfer.route, .key = transfer.key};
  from.append_blocks(transfer.from, copy.from);
  to.append_blocks(transfer.to, copy.to);
  transfer.id = copy.id;
  transfer.blocks = static_cast<int32_t>(copy.from.size());
  lanes_[static_cast<size_t>(lane_of(copy.route))].push_back(transfer);
  unsent_.push_back(std::move(copy));
  return last_id_;
}

bool CopyQueue::empty() const {
  return std::ranges::all_of(lanes_, [](const auto& lane) { return lane.empty(); });
}

std::vector<protocol::Copy> CopyQueue::send(protocol::StepId step) {
  for (std::deque<Transfer>& lane : lanes_) {
    for (auto it = lane.rbegin(); it != lane.rend() && it->step == 0; ++it) it->step = step;
  }
  return std::exchange(unsent_, {});
}

std::vector<Transfer> CopyQueue::take_ended(protocol::StepId step,
                                            const protocol::CopyReport& report) {
  std::vector<Transfer> ended;
  for (size_t i = 0; i < std::min(lanes_.size(), report.ended.size()); ++i) {
    std::deque<Transfer>& lane = lanes_[i];
    // One rank may tell of a failure steps before another has got that far.
    for (const protocol::CopyId id : report.failed) {
      const auto found = std::ranges::lower_bound(lane, id, {}, &Transfer::id);
      if (found != lane.end() && found->id == id) found->failed = true;
    }
    for (; !lane.empty(); lane.pop_front()) {
      const Transfer& oldest = lane.front();
      if (oldest.id > report.ended[i] || oldest.step == 0 || oldest.step > step) break;
      ended.push_back(oldest);
    }
  }
  return ended;
}

std::vector<Transfer> CopyQueue::abandon() {
  std::vector<Transfer> all;
  for (std::deque<Transfer>& lane : lanes_) {
    all.insert(all.end(), lane.begin(), lane.end());
    lane.clear();
  }
  for (Transfer& transfer : all) transfer.failed = true;
  unsent_.clear();
  return all;
}

}  // namespace relight::core
