#include "tests/front/core/sim/fake_tiers.h"

#include <algorithm>

#include "tests/front/core/sim/require.h"

namespace relight::core::sim {

using protocol::Lane;
using protocol::Route;
using protocol::Tier;

FakeTiers::FakeTiers(const Scenario& scenario, KvMemory& device)
    : scenario_(scenario), device_(device), random_(scenario.seed + 11) {
  lose_memory();
}

protocol::Inventory FakeTiers::inventory() const {
  protocol::Inventory inventory = scenario_.workers.inventory;
  for (const auto& [place, label] : labels_) inventory.labels.push_back(label);
  return inventory;
}

bool FakeTiers::is_copying() const {
  return std::ranges::any_of(lanes_, [](const auto& lane) { return !lane.empty(); }) ||
         (!orders_.empty() && !orders_.front().copies.empty());
}

// A worker that overlaps steps reads a plan while the one before still runs.
void FakeTiers::on_plan(const protocol::StepPlan& plan) {
  orders_.push_back(plan.cache);
  if (launched_ + 1 == orders_.size() && random_.percent(50)) launch_next();
  run_some();
}

void FakeTiers::launch_next() {
  const protocol::CacheOrders& orders = orders_[launched_++];
  for (const protocol::Label& label : orders.labels) {
    labels_[{label.tier, label.block}] = label;
    if (label.size == 0) labels_.erase({label.tier, label.block});
  }
  for (const protocol::Copy& copy : orders.copies) {
    require(copy.from.size() == copy.to.size(), "a copy's ends differ in size");
    lanes_[static_cast<size_t>(lane_of(copy.route))].push_back(copy);
  }
}

void FakeTiers::before_rows() {
  if (launched_ == 0) launch_next();
  const auto& memory = lanes_[static_cast<size_t>(Lane::kMemory)];
  while (!memory.empty() && memory.front().id <= orders_.front().fence) run_first(Lane::kMemory);
}

protocol::CopyReport FakeTiers::after_rows() {
  orders_.pop_front();
  --launched_;
  run_some();
  return std::exchange(report_, {.ended = report_.ended});
}

void FakeTiers::run_some() {
  for (const Lane lane : {Lane::kReads, Lane::kMemory, Lane::kWrites}) {
    const int32_t speed = lane == Lane::kMemory ? 70 : scenario_.faults.disk_speed;
    while (!lanes_[static_cast<size_t>(lane)].empty() && random_.percent(speed)) run_first(lane);
  }
}

void FakeTiers::run_first(Lane lane) {
  std::deque<protocol::Copy>& queue = lanes_[static_cast<size_t>(lane)];
  const protocol::Copy& copy = queue.front();
  bool is_good = true;
  for (size_t i = 0; i < copy.from.size() && is_good; ++i) is_good = run(copy, i);
  if (!is_good) report_.failed.push_back(copy.id);
  report_.ended[static_cast<size_t>(lane)] = copy.id;
  queue.pop_front();
}

bool FakeTiers::run(const protocol::Copy& copy, size_t index) {
  const int32_t from = copy.from[index];
  const int32_t to = copy.to[index];
  if (copy.route == Route::kStore) {
    require(!labels_.contains({Tier::kHost, to}), "a block is overwritten under its label");
    std::ranges::copy(block_in(device_, from), block_in(host_, to).begin());
  } else if (copy.route == Route::kLoad) {
    require(!labels_.contains({Tier::kDevice, to}), "a block is overwritten under its label");
    std::ranges::copy(block_in(host_, from), block_in(device_, to).begin());
  } else if (copy.route == Route::kWrite) {
    require(to >= 0 && to < scenario_.workers.inventory.disk_blocks, "a write is off the disk");
    if (to >= scenario_.faults.disk_is_full_at) return false;
    const std::span<KvSlot> slots = block_in(host_, from);
    disk_[to] = {.slots = {slots.begin(), slots.end()}, .key = copy.key, .index = index};
  } else {
    if (random_.percent(scenario_.faults.disk_damage)) disk_.erase(from);
    const auto found = disk_.find(from);
    std::ranges::fill(block_in(host_, to), KvSlot{.value = copy.id, .checksum = copy.id});
    if (found == disk_.end() || found->second.key != copy.key || found->second.index != index) {
      return false;
    }
    std::ranges::copy(found->second.slots, block_in(host_, to).begin());
  }
  return true;
}

void FakeTiers::on_death() {
  for (std::deque<protocol::Copy>& lane : lanes_) {
    if (!lane.empty() && !lane.front().to.empty()) {
      const protocol::Copy& copy = lane.front();
      if (copy.route == Route::kWrite) {
        disk_.erase(copy.to.back());
      } else if (KvMemory& memory = copy.route == Route::kLoad ? device_ : host_; !memory.empty()) {
        block_in(memory, copy.to.back()).front() = {.value = copy.id, .checksum = copy.id};
      }
    }
    lane.clear();
  }
  orders_.clear();
  launched_ = 0;
  report_ = {.ended = std::vector<protocol::CopyId>(protocol::kLanes)};
}

void FakeTiers::lose_memory() {
  on_death();
  host_.assign(size_t{1} * scenario_.workers.inventory.host_blocks * scenario_.config.block_size,
               {});
  std::erase_if(labels_, [](const auto& entry) { return entry.first.first != Tier::kDisk; });
}

void FakeTiers::damage_host(int32_t percent) {
  for (KvSlot& slot : host_) slot.value += random_.percent(percent);
}

std::span<KvSlot> FakeTiers::block_in(KvMemory& memory, int32_t block) const {
  const size_t size = scenario_.config.block_size;
  require(block >= 0 && (block + 1) * size <= memory.size(), "a copy is outside its pool");
  return std::span(memory).subspan(block * size, size);
}

}  // namespace relight::core::sim
