#include "worker/loop/tiers/tier_store.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <thread>
#include <utility>

#include "common/base/logging/log.h"
#include "common/base/numeric.h"
#include "common/protocol/cache_bounds.h"

namespace relight::worker {
namespace {

using protocol::Copy;
using protocol::CopyId;
using protocol::Lane;
using protocol::Route;
using protocol::Tier;

// It is all that a new request can lose to a step that only waits for copies.
constexpr Duration kLingerTime = std::chrono::milliseconds(2);
constexpr Duration kFenceCheckPeriod = std::chrono::milliseconds(5);
constexpr int64_t kBytesPerBatch = 8 * kMiB;
constexpr int64_t kMostBytesAhead = 256 * kMiB;
// The disk's labels are only hints, so they do not pile up before one that is stuck.
constexpr size_t kMostDiskBacklog = 1 << 16;

std::pair<Tier, Tier> ends_of(Route route) {
  if (route == Route::kStore) return {Tier::kDevice, Tier::kHost};
  if (route == Route::kLoad) return {Tier::kHost, Tier::kDevice};
  if (route == Route::kWrite) return {Tier::kHost, Tier::kDisk};
  return {Tier::kDisk, Tier::kHost};
}

}  // namespace

Result<void> TierStore::obey(protocol::CacheOrders orders) {
  TRY(check(orders));
  write_labels(std::move(orders.labels));
  if (lanes_.empty()) return {};
  start_copies(std::move(orders.copies));

  CopyLane& memory = lane(Lane::kMemory);
  for (size_t left = memory.backlog();
       !memory.await(orders.fence, Time::clock::now() + kFenceCheckPeriod);) {
    if (const size_t now_left = memory.backlog(); std::exchange(left, now_left) != now_left) {
      parts_.progress.advance();
    }
  }
  if (orders.lingers) {
    const Time end = Time::clock::now() + kLingerTime;
    for (const auto& each : lanes_) each->await(std::numeric_limits<CopyId>::max(), end);
  }
  return {};
}

Result<void> TierStore::check(const protocol::CacheOrders& orders) const {
  const auto is_in = [&](Tier tier, int32_t block) {
    return block >= 0 && block < blocks_of(tier);
  };
  for (const protocol::Label& label : orders.labels) {
    TRY(protocol::require(is_in(label.tier, label.block), "a label outside its pool"));
  }
  for (const Copy& copy : orders.copies) {
    const auto [from, to] = ends_of(copy.route);
    bool fits = !lanes_.empty() && copy.id > 0 && copy.from.size() == copy.to.size();
    for (size_t i = 0; fits && i < copy.from.size(); ++i) {
      fits = is_in(from, copy.from[i]) && is_in(to, copy.to[i]);
    }
    TRY(protocol::require(fits, "a copy outside its pools"));
  }
  return {};
}

StoredLabel& TierStore::label_of(Tier tier, int32_t block) const {
  const int64_t first = tier == Tier::kDevice ? 0 : blocks_of(Tier::kDevice);
  return reinterpret_cast<StoredLabel*>(labels_.bytes().data())[first + block];
}

void TierStore::write_labels(std::vector<protocol::Label> labels) {
  std::erase_if(labels, [&](const protocol::Label& label) {
    if (label.tier == Tier::kDisk) return false;
    label_of(label.tier, label.block) = StoredLabel::of(label, pool_identity_);
    return true;
  });
  if (labels.empty() || !disk_ || lane(Lane::kWrites).backlog() > kMostDiskBacklog) return;
  lane(Lane::kWrites).add(0, [this, labels = std::move(labels)]() -> Result<void> {
    for (const protocol::Label& label : labels) TRY(disk_->write(label));
    return {};
  });
}

// A device copies many blocks in one go much faster than one by one.
void TierStore::start_copies(std::vector<Copy> copies) {
  std::vector<backend::BlockCopy> batch;
  for (auto copy = copies.begin(); copy != copies.end(); ++copy) {
    const CopyId id = copy->id;
    const Route route = copy->route;
    if (lane_of(route) != Lane::kMemory) {
      lane(lane_of(route)).add(id, [this, it = std::move(*copy)] { return copy_on_disk(it); });
      continue;
    }
    for (size_t i = 0; i < copy->from.size(); ++i) {
      batch.push_back(route == Route::kStore
                          ? backend::BlockCopy{copy->from[i], slot(copy->to[i])}
                          : backend::BlockCopy{copy->to[i], slot(copy->from[i])});
    }
    const auto next = std::next(copy);
    if (next == copies.end() || next->route != route ||
        std::ssize(batch) * layout_.block_bytes >= kBytesPerBatch) {
      lane(Lane::kMemory).add(id, [this, route, all = std::exchange(batch, {})] {
        return copy_in_memory(route, all);
      });
    }
  }
}

Result<void> TierStore::copy_in_memory(Route route, std::span<const backend::BlockCopy> copies) {
  const Time began = Time::clock::now();
  if (route == Route::kStore) {
    for (const backend::BlockCopy& copy : copies) get_host_memory(copy.host);
  }
  TRY(route == Route::kStore ? parts_.caches.copy_out(copies) : parts_.caches.copy_in(copies));
  (route == Route::kStore ? store_seconds_ : load_seconds_) +=
      to_seconds(Time::clock::now() - began);
  return {};
}

Result<void> TierStore::copy_on_disk(const Copy& copy) {
  if (!disk_ && !copy.from.empty()) return make_error(ErrorKind::kSystem, "It is not open.");
  for (int32_t i = 0; i < std::ssize(copy.from); ++i) {
    std::this_thread::sleep_for(parts_.disk_delay);
    if (copy.route == Route::kWrite) {
      TRY(disk_->write(copy.to[i], copy.key, i, slot(copy.from[i])));
    } else {
      get_host_memory(slot(copy.to[i]));
      TRY(disk_->read(copy.from[i], copy.key, i, slot(copy.to[i])));
    }
  }
  return {};
}

void TierStore::get_host_memory(const std::byte* start) {
  const int64_t offset = start - host_values_;
  request_huge_pages(host_values_, is_huge_, offset, layout_.slot_bytes());
  host_bytes_used_ = std::max(host_bytes_used_.load(), offset + layout_.slot_bytes());
}

// In a virtual machine, the first touch of a page can take ten times as long as a copy to it.
// Blocks are first used in order, and no step stores more than the device holds.
bool TierStore::work_ahead() {
  const int64_t ahead = std::min(blocks_of(Tier::kDevice) * layout_.block_bytes, kMostBytesAhead);
  const int64_t used = host_bytes_used_;
  const size_t end = std::min(used + ahead, blocks_of(Tier::kHost) * layout_.slot_bytes());
  for (size_t page = used / kHugePage; page * kHugePage < end; ++page) {
    if (std::atomic_ref(is_huge_[page]).exchange(1) != 0) continue;
    request_huge_page(host_values_ + page * kHugePage);
    return true;
  }
  return false;
}

Result<protocol::CopyReport> TierStore::report() {
  protocol::CopyReport report{.store_seconds = store_seconds_.exchange(0),
                              .load_seconds = load_seconds_.exchange(0)};
  for (size_t i = 0; i < lanes_.size(); ++i) {
    const CopyLane::News news = lanes_[i]->take_news();
    const auto which = static_cast<Lane>(i);
    if (news.error && which == Lane::kMemory) return *news.error;
    if (news.error && !std::exchange(has_complained_[i], true)) {
      log::warning("Some KV could not be {} {}, and will be computed again. {}",
                   which == Lane::kReads ? "read from" : "written to", parts_.config.folder,
                   news.error->message);
    }
    report.ended.push_back(news.ended);
    report.failed.insert(report.failed.end(), news.failed.begin(), news.failed.end());
  }
  return report;
}

}  // namespace relight::worker
