#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/function_ref.h"
#include "common/base/memory/arena.h"
#include "common/base/progress.h"
#include "common/protocol/messages.h"
#include "worker/backend/cache_storage.h"
#include "worker/loop/tiers/copy_lane.h"
#include "worker/loop/tiers/disk_file.h"
#include "worker/loop/tiers/stored_label.h"

namespace relight::worker {

// One rank's three pools and their labels, all of which its keeper holds, and the copies between
// them.
class TierStore {
 public:
  struct Parts {
    backend::CacheStorage& caches;
    Vault& vault;
    Progress& progress;
    protocol::TierConfig config;
    int32_t rank = 0;
    int32_t seat = 0;
    std::vector<int> cpus;
    Duration disk_delay{};  // For --inject-fault.
  };

  explicit TierStore(Parts parts) : parts_(std::move(parts)) {}

  // Finding or making the pools: tier_setup.cpp.

  Result<bool> lacks_arithmetic();
  // Pools that were made for another model, size or layout are dropped.
  Result<protocol::KvAttached> attach(const protocol::AttachKv& order,
                                      FunctionRef<Result<uint64_t>()> measure_arithmetic);

  // Steps: tier_store.cpp.

  // Returns once the step's rows may run.
  Result<void> obey(protocol::CacheOrders orders);
  Result<protocol::CopyReport> report();
  // While no step waits: gets one more huge page of host memory, unless enough are ready.
  bool work_ahead();

 private:
  std::string arithmetic_name() const;
  Result<void> attach_labels(bool afresh);
  Result<void> attach_host();
  Result<void> attach_disk(uint64_t arithmetic, bool lists_labels,
                           std::vector<protocol::Label>& labels);
  void list_labels(std::vector<protocol::Label>& labels) const;

  Result<void> check(const protocol::CacheOrders& orders) const;
  int32_t blocks_of(protocol::Tier tier) const { return blocks_[static_cast<size_t>(tier)]; }
  StoredLabel& label_of(protocol::Tier tier, int32_t block) const;
  CopyLane& lane(protocol::Lane which) { return *lanes_[static_cast<size_t>(which)]; }
  void write_labels(std::vector<protocol::Label> labels);
  void start_copies(std::vector<protocol::Copy> copies);
  Result<void> copy_in_memory(protocol::Route route, std::span<const backend::BlockCopy> copies);
  Result<void> copy_on_disk(const protocol::Copy& copy);
  std::byte* slot(int32_t block) const { return host_values_ + block * layout_.slot_bytes(); }
  void get_host_memory(const std::byte* start);

  Parts parts_;
  DiskFile::Layout layout_;
  std::array<int32_t, 3> blocks_ = {};  // By tier.
  uint64_t pool_identity_ = 0;
  Mapping labels_;  // The device's, and then those of host memory.
  std::optional<Arena> host_;
  std::byte* host_values_ = nullptr;
  uint8_t* is_huge_ = nullptr;  // For each huge page's worth of those: it has been asked for.
  std::atomic<int64_t> host_bytes_used_ = 0;  // About as far as copies have written.
  std::optional<DiskFile> disk_;

  std::atomic<double> store_seconds_ = 0;
  std::atomic<double> load_seconds_ = 0;
  std::array<bool, protocol::kLanes> has_complained_ = {};
  std::vector<std::unique_ptr<CopyLane>> lanes_;  // None without host memory.
};

}  // namespace relight::worker
