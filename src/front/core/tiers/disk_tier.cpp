// The half of Tiers that deals with the disk, which may be slow, full or wrong.

#include <algorithm>
#include <chrono>
#include <ranges>
#include <unordered_set>

#include "common/base/numeric.h"
#include "front/core/tiers/tiers.h"

namespace relight::core {
namespace {

using protocol::Lane;
using protocol::Route;

// Sequences wait for a disk that keeps up this rate, or falls behind it by no more than the grace.
constexpr double kLeastBytesPerSecond = 32.0 * kMiB;
constexpr Duration kReadGrace = std::chrono::milliseconds(500);
constexpr Duration kPauseAfterTrouble = std::chrono::seconds(10);
// So long after a write has failed, the file is not asked to grow.
constexpr Duration kTimeFull = std::chrono::minutes(1);
// Reads hold at most one block of host memory in so many, and so do writes. The rest is for stores.
constexpr int32_t kHostBlocksPerDiskCopy = 4;

}  // namespace

std::optional<Entry> Tiers::find_readable(const BlockHash& key) const {
  if (reads_are_stuck_ || now_ < no_reads_until_) return std::nullopt;
  const std::optional<Entry> entry = disk_.find(key);
  return entry && disk_.is_filled(*entry) ? entry : std::nullopt;
}

// A prefix passes through host memory a piece at a time, so it may be larger than that.
void Tiers::start_reads() {
  if (fetches_.empty()) return;
  int32_t reading = 0;
  for (const Transfer& transfer : copies_.in(Lane::kReads)) reading += transfer.blocks;
  for (; !fetches_.empty(); fetches_.pop_front()) {
    const Fetch& fetch = fetches_.front();
    if (!is_valid(fetch.arrival)) {
      disk_.release(fetch.from);
      continue;
    }
    const int32_t blocks = disk_.size_of(fetch.from);
    if (reading > 0 && reading + blocks > host_.size() / kHostBlocksPerDiskCopy) return;
    if (host_.free_blocks() < blocks) {
      // Only the memory lane is sure to make room soon.
      if (reading == 0 && copies_.in(Lane::kMemory).empty()) give_up_on_reads();
      return;
    }
    reading += blocks;
    copies_.add({.route = Route::kRead,
                 .key = fetch.key,
                 .from = fetch.from,
                 .to = host_.allocate(blocks),
                 .arrival = fetch.arrival},
                disk_, host_);
  }
}

void Tiers::on_read(const Transfer& transfer) {
  const bool is_good = !transfer.failed && disk_.key(transfer.from);
  disk_.release(transfer.from);
  if (is_good) {
    totals_.read_bytes += bytes_of(transfer.blocks);
    disk_.touch(transfer.from);
    host_.cache(transfer.to, transfer.key, Prospect::kGood);
    if (is_valid(transfer.arrival)) return load(transfer.to, transfer.key, transfer.arrival);
  }
  lose(transfer.arrival);
  host_.release(transfer.to);
}

// Only time between two reports that both show the disk at work is held against it.
void Tiers::watch_reads(protocol::StepId step, int32_t blocks_read) {
  const std::deque<Transfer>& reads = copies_.in(Lane::kReads);
  if (reads.empty() && std::exchange(reads_are_stuck_, false)) {
    no_reads_until_ = now_ + kPauseAfterTrouble;
  }
  const auto time_for = [&](int32_t blocks) {
    return from_seconds(static_cast<double>(bytes_of(blocks)) / kLeastBytesPerSecond);
  };
  const bool is_reading = !reads.empty() && reads.front().step != 0 && reads.front().step <= step;
  if (is_reading && seen_reading_) reads_lag_ += now_ - *seen_reading_;
  seen_reading_ = is_reading ? std::optional(now_) : std::nullopt;
  reads_lag_ = std::max(reads_lag_ - time_for(blocks_read), Duration::zero());
  if (reads.empty() && fetches_.empty()) reads_lag_ = {};
  if (is_reading && !reads_are_stuck_ && reads_lag_ > kReadGrace + time_for(reads.front().blocks)) {
    give_up_on_reads();
  }
}

// Whoever waits for the disk computes instead, and nobody else is made to wait for a while.
void Tiers::give_up_on_reads() {
  ++totals_.disk_stalls;
  reads_are_stuck_ = !copies_.in(Lane::kReads).empty();
  no_reads_until_ = now_ + kPauseAfterTrouble;
  for (const Transfer& transfer : copies_.in(Lane::kReads)) lose(transfer.arrival);
  drop_fetches();
}

void Tiers::drop_fetches() {
  for (const Fetch& fetch : std::exchange(fetches_, {})) {
    lose(fetch.arrival);
    disk_.release(fetch.from);
  }
}

void Tiers::queue_write(const BlockHash& key) {
  if (disk_.size() == 0 || is_private(key)) return;
  if (std::ssize(unwritten_) == host_.size()) unwritten_.pop_front();
  unwritten_.push_back(key);
}

// What host memory evicts before its turn has come is lost, which costs only a hit.
void Tiers::start_writes() {
  if (is_resting() || now_ < no_writes_until_) return;
  for (; !unwritten_.empty(); unwritten_.pop_front()) {
    const BlockHash key = unwritten_.front();
    const std::optional<Entry> from = host_.find(key);
    if (!from || !host_.is_filled(*from)) continue;
    if (const std::optional<Entry> kept = disk_.find(key)) {
      disk_.touch(*kept);
      continue;
    }
    const int32_t blocks = host_.size_of(*from);
    const bool has_room = blocks <= disk_.free_blocks();
    if (blocks_writing_ > 0 &&
        (!has_room || blocks_writing_ + blocks > host_.size() / kHostBlocksPerDiskCopy)) {
      return;
    }
    if (!has_room) continue;
    const bool recycles = now_ < full_until_;
    if (recycles) disk_.evict(blocks);
    const Entry to = disk_.allocate(blocks);
    disk_.promise(to, key);
    host_.share(*from);
    blocks_writing_ += blocks;
    copies_.add({.route = Route::kWrite, .key = key, .from = *from, .to = to, .recycles = recycles},
                host_, disk_);
  }
}

void Tiers::on_written(const Transfer& transfer) {
  if (transfer.blocks == 0) {
    if (!transfer.failed) saving_ = Saving::kDone;
    return;
  }
  blocks_writing_ -= transfer.blocks;
  if (transfer.failed) {
    disk_.uncache(transfer.to);
    queue_write(transfer.key);
  } else {
    totals_.written_bytes += bytes_of(transfer.blocks);
    disk_.fill(transfer.to);
    // The next to be saved reuses its pages.
    if (is_saving()) host_.uncache(transfer.from);
  }
  disk_.release(transfer.to);
  host_.release(transfer.from);
}

void Tiers::on_disk_failure(const Transfer& transfer) {
  if (transfer.route == Route::kRead) {
    ++totals_.failed_reads;
    disk_.uncache(transfer.from);
  } else if (transfer.route == Route::kWrite) {
    ++totals_.failed_writes;
    full_until_ = now_ + kTimeFull;
    if (transfer.recycles || is_saving()) no_writes_until_ = now_ + kPauseAfterTrouble;
  }
}

void Tiers::save_all() {
  if (disk_.size() > 0 && saving_ == Saving::kNo) saving_ = Saving::kAsked;
}

// The start of a prefix is its most recently used part, so a save that is cut short is of use.
void Tiers::list_what_to_save() {
  saving_ = Saving::kCopying;
  to_save_.clear();
  saved_ = 0;
  std::unordered_set<BlockHash, BlockHash::Bucket> listed;
  int64_t blocks = 0;
  for (const BlockPool* pool : {&device_, &host_}) {
    for (const Entry entry : pool->by_age() | std::views::reverse) {
      const BlockHash& key = *pool->key(entry);
      if (!pool->is_filled(entry) || is_private(key) || !listed.insert(key).second) continue;
      blocks += pool->size_of(entry);
      if (blocks <= disk_.size()) to_save_.push_back(key);
    }
  }
  refresh_saved();
}

void Tiers::go_on_saving() {
  if (saving_ != Saving::kCopying) return;
  start_writes();
  const bool can_write = !is_resting() && now_ >= no_writes_until_;
  // Host memory is refilled only once all in it is on its way, or that might be evicted.
  for (; can_write && unwritten_.empty() && saved_ < to_save_.size(); ++saved_) {
    const BlockHash& key = to_save_[saved_];
    const std::optional<Entry> entry = device_.find(key);
    if (!entry || disk_.find(key) || host_.find(key)) continue;
    const int32_t left = host_.free_blocks() - device_.size_of(*entry);
    if (!copies_.empty() && left < host_.size() - host_.size() / kHostBlocksPerDiskCopy) return;
    store(*entry);
  }
  if (!copies_.empty() || (can_write && !unwritten_.empty())) return;
  refresh_saved();
  copies_.add({.route = Route::kWrite}, host_, disk_);  // It follows the last labels.
  saving_ = Saving::kFlushing;
}

void Tiers::refresh_saved() {
  for (const BlockHash& key : to_save_ | std::views::reverse) {
    if (const std::optional<Entry> entry = disk_.find(key)) disk_.touch(*entry);
  }
}

}  // namespace relight::core
