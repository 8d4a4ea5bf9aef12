#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "common/base/clock.h"
#include "front/core/cache/block_pool.h"
#include "front/core/replica.h"
#include "front/core/tiers/copy_queue.h"

namespace relight::core {

// Keeps what the device evicts in host memory and on disk, brings it back, and labels all three.
//
// A copy holds its entries of host memory and disk, and never one of the device: a step that might
// overwrite that waits for the copy instead. So tiers take no room from any sequence.
class Tiers final : private BlockPool::Watcher {
 public:
  Tiers(const ReplicaConfig& config, BlockPool& device) : config_(config), device_(device) {}
  Tiers(const Tiers&) = delete;
  Tiers& operator=(const Tiers&) = delete;

  // Host memory, and the exchange with the workers: tiers.cpp.

  // The device's pool is new. All three take on what the workers found.
  void open(const WorkersReady& workers);
  void set_time(Time now) { now_ = now; }

  // Whether `restore` could bring it to the device.
  bool has(const BlockHash& key) const;
  // Gives each key an entry of the device, which the caller holds, and which is cached at once but
  // arrives later. There must be room.
  void restore(std::span<const BlockHash> keys);
  bool is_arriving(Entry entry) const { return notes_[entry].ticket != 0; }
  // A preempted sequence will want it back.
  void mark_swapped(Entry entry) { notes_[entry].is_swapped = true; }
  // Drops it from every tier, so that whoever holds it on the device may write there.
  void forget_private(const BlockHash& key);

  void withdraw(const BlockHash& key);
  void withdraw_from_host() { host_.uncache_all(); }
  void withdraw_from_disk() { disk_.uncache_all(); }

  // Whether a step is worth sending for its orders or its report alone.
  bool wants_step();
  protocol::CacheOrders take_orders(protocol::StepId step);
  // These two return the entries that will never arrive. They are no longer cached.
  std::vector<Entry> on_report(protocol::StepId step, const protocol::CopyReport& report);
  std::vector<Entry> abandon();
  // The workers failed by themselves. If copies may be why, they stop for a while, so that no
  // request is blamed.
  void suspect_copies();

  TierStats& totals() { return totals_; }
  TierStats stats() const;

  // The disk: disk_tier.cpp.

  // From now on, all that is cached goes to disk.
  void save_all();
  bool is_saving() const { return saving_ != Saving::kNo && saving_ != Saving::kDone; }

 private:
  // Of an entry of the device.
  struct Note {
    uint64_t ticket = 0;  // While it is arriving.
    protocol::CopyId last_copy = 0;
    bool is_swapped = false;
  };
  // A read that waits for room in host memory. It holds its entry of the disk.
  struct Fetch {
    Entry from = kNoEntry;
    BlockHash key;
    Arrival arrival;
  };
  enum class Saving : uint8_t { kNo, kAsked, kCopying, kFlushing, kDone };

  void on_evicting(Entry entry) override;
  void on_emptied(Entry entry) override;

  bool is_resting() const { return now_ < rests_until_; }
  bool is_awaited() const;
  bool has_labels() const;
  BlockPool& pool_of(protocol::Tier tier);
  void prepare_copies();
  bool is_worth_storing(Entry entry) const;
  void store_ahead();
  void store(Entry entry);
  void load(Entry from, const BlockHash& key, Arrival arrival);
  void conclude(const Transfer& transfer);
  void on_stored(const Transfer& transfer);
  void on_loaded(const Transfer& transfer);
  bool is_valid(Arrival arrival) const { return notes_[arrival.entry].ticket == arrival.ticket; }
  void lose(Arrival arrival);
  uint64_t bytes_of(int32_t blocks) const { return blocks * bytes_per_block_; }

  std::optional<Entry> find_readable(const BlockHash& key) const;
  void start_reads();
  void on_read(const Transfer& transfer);
  void watch_reads(protocol::StepId step, int32_t blocks_read);
  void give_up_on_reads();
  void drop_fetches();
  void queue_write(const BlockHash& key);
  void start_writes();
  void on_written(const Transfer& transfer);
  void on_disk_failure(const Transfer& transfer);
  void list_what_to_save();
  void go_on_saving();
  void refresh_saved();

  const ReplicaConfig& config_;
  BlockPool& device_;
  BlockPool host_;
  BlockPool disk_;
  int64_t bytes_per_block_ = 0;
  int32_t blocks_ahead_ = 0;  // So many of those that are next to be evicted are stored already.
  TierStats totals_;
  Time now_;

  std::vector<Note> notes_;
  uint64_t tickets_ = 0;
  std::vector<Entry> lost_;
  CopyQueue copies_;
  protocol::CopyId fence_ = 0;
  std::optional<uint64_t> allocations_seen_;  // The device's, when it last stored ahead.
  std::deque<std::pair<protocol::StepId, std::vector<protocol::Label>>> labels_in_flight_;
  Time last_orders_;
  Time rests_until_;

  std::deque<Fetch> fetches_;
  std::optional<Time> seen_reading_;
  Duration reads_lag_{};
  bool reads_are_stuck_ = false;
  Time no_reads_until_;
  std::deque<BlockHash> unwritten_;
  int32_t blocks_writing_ = 0;
  Time full_until_;
  Time no_writes_until_;

  Saving saving_ = Saving::kNo;
  std::vector<BlockHash> to_save_;  // The most recently used first.
  size_t saved_ = 0;
};

}  // namespace relight::core
