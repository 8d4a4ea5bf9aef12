// The half of TierStore that finds or makes its pools.

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <limits>
#include <thread>

#include "common/base/logging/log.h"
#include "common/base/numeric.h"
#include "worker/loop/tiers/tier_store.h"

namespace relight::worker {
namespace {

using protocol::Label;
using protocol::Tier;

constexpr Duration kPatienceWithDisk = std::chrono::seconds(5);
constexpr Duration kSignOfLifePeriod = std::chrono::milliseconds(5);

// Gives up on work that a dead disk keeps waiting, and leaves it to its thread.
template <typename Work>
auto with_patience(Progress& progress, Work work) -> decltype(work()) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto outcome = task.get_future();
  std::thread(std::move(task)).detach();
  for (const Time end = Time::clock::now() + kPatienceWithDisk; Time::clock::now() < end;) {
    if (outcome.wait_for(kSignOfLifePeriod) == std::future_status::ready) return outcome.get();
    progress.advance();
  }
  return make_error(ErrorKind::kSystem, "It did not answer within {:g} s.",
                    to_seconds(kPatienceWithDisk));
}

std::string describe(const CacheShape& shape) {
  std::string text = std::to_string(shape.state_blocks);
  for (const CacheGroup& group : shape.groups) {
    text += fmt::format(" {}x{}", group.window, group.columns);
  }
  return text;
}

}  // namespace

std::string TierStore::arithmetic_name() const {
  return fmt::format("arithmetic.{:x}.{}", parts_.config.identity, describe(parts_.caches.shape()));
}

Result<bool> TierStore::lacks_arithmetic() {
  if (parts_.config.folder.empty()) return false;
  return TRY(parts_.vault.find(arithmetic_name())) < 0;
}

Result<protocol::KvAttached> TierStore::attach(const protocol::AttachKv& order,
                                               FunctionRef<Result<uint64_t>()> measure_arithmetic) {
  const protocol::TierConfig& config = parts_.config;
  layout_ = {.block_bytes = parts_.caches.bytes_per_block(),
             .most_bytes = config.disk_bytes,
             .folder_bytes = config.folder_bytes};
  layout_.identity = digest_bytes(
      fmt::format("{} {} {}", parts_.rank, layout_.block_bytes, describe(parts_.caches.shape())),
      config.identity);
  const int64_t host_blocks = std::min<int64_t>(config.host_bytes / layout_.slot_bytes(),
                                                std::numeric_limits<int32_t>::max());
  blocks_ = {order.blocks, static_cast<int32_t>(host_blocks), layout_.blocks()};
  pool_identity_ = digest_bytes(fmt::format("{} {}", order.blocks, host_blocks), layout_.identity);

  TRY(attach_labels(order.measures_arithmetic));
  protocol::KvAttached attached;
  attached.survived = TRY(parts_.caches.attach(order.blocks));
  protocol::Inventory& inventory = attached.inventory;
  if (order.lists_labels) list_labels(inventory.labels);
  if (config.host_bytes > 0) TRY(attach_host());
  if (!config.folder.empty()) {
    uint64_t arithmetic = order.measures_arithmetic ? TRY(measure_arithmetic()) : 0;
    const Mapping kept =
        TRY(find_or_fill(parts_.vault, arithmetic_name(), sizeof arithmetic, [&](auto bytes) {
          std::memcpy(bytes.data(), &arithmetic, sizeof arithmetic);
        }));
    std::memcpy(&arithmetic, kept.bytes().data(), sizeof arithmetic);
    if (const Result<void> opened = attach_disk(arithmetic, order.lists_labels, inventory.labels);
        !opened) {
      log::warning("Nothing will be kept in {}. {}", config.folder, opened.error().message);
    }
  }
  inventory.host_blocks = blocks_of(Tier::kHost);
  inventory.disk_blocks = blocks_of(Tier::kDisk);
  return attached;
}

// Labels are made before their pools, and dropped with them.
Result<void> TierStore::attach_labels(bool afresh) {
  const std::string name = fmt::format("kv.labels.{:x}", pool_identity_);
  if (afresh || TRY(parts_.vault.find(name)) < 0) {
    const int64_t count = int64_t{blocks_of(Tier::kDevice)} + blocks_of(Tier::kHost);
    TRY(parts_.vault.discard("kv.", {}));
    TRY(parts_.vault.keep(name, TRY(create_shared_memory("labels", count * sizeof(StoredLabel)))));
  }
  labels_ = TRY(Mapping::of(TRY(parts_.vault.find(name)), Access::kReadWrite));
  return {};
}

void TierStore::list_labels(std::vector<Label>& labels) const {
  for (const Tier tier : {Tier::kDevice, Tier::kHost}) {
    for (int32_t block = 0; block < blocks_of(tier); ++block) {
      if (const auto label = label_of(tier, block).read(tier, block, pool_identity_)) {
        labels.push_back(*label);
      }
    }
  }
}

Result<void> TierStore::attach_host() {
  TRY(parts_.caches.prepare_copies());
  const int64_t bytes = blocks_of(Tier::kHost) * layout_.slot_bytes();
  host_.emplace(TRY(Arena::open("kv.host", TRY(host_address_space()), parts_.vault)));
  host_values_ = TRY(host_->claim("slots", bytes)).data;
  is_huge_ = reinterpret_cast<uint8_t*>(TRY(host_->claim("huge", ceil_div(bytes, kHugePage))).data);
  while (lanes_.size() < protocol::kLanes) {
    lanes_.push_back(std::make_unique<CopyLane>(parts_.cpus));
  }
  return {};
}

// The keeper holds the file, so that it stays locked and later workers open no path.
Result<void> TierStore::attach_disk(uint64_t arithmetic, bool lists_labels,
                                    std::vector<Label>& labels) {
  const protocol::TierConfig& config = parts_.config;
  Vault& vault = parts_.vault;
  layout_.identity = mix_bits(layout_.identity ^ arithmetic);
  const std::string name =
      fmt::format("disk.{:x}", digest_bytes(config.folder, layout_.identity + config.disk_bytes));
  if (TRY(vault.find(name + ".file")) < 0) {
    TRY(vault.discard("disk.", {}));
    const auto open = [folder = config.folder, layout = layout_,
                       file = fmt::format("{:016x}-{}", layout_.identity, parts_.seat)] {
      return DiskFile::open(folder, file, layout);
    };
    DiskFile::Descriptors opened = TRY(with_patience(parts_.progress, open));
    TRY(vault.keep(name + ".folder", std::move(opened.folder)));
    TRY(vault.keep(name + ".direct", std::move(opened.direct)));
    TRY(vault.keep(name + ".file", std::move(opened.file)));
  }
  const int folder = TRY(vault.find(name + ".folder"));
  const int file = TRY(vault.find(name + ".file"));
  const DiskFile disk(folder, file, TRY(vault.find(name + ".direct")), layout_);
  if (lists_labels) {
    const auto list = [disk]() -> Result<std::vector<Label>> { return disk.labels(); };
    const std::vector<Label> found = TRY(with_patience(parts_.progress, list));
    labels.insert(labels.end(), found.begin(), found.end());
  }
  disk_ = disk;
  return {};
}

}  // namespace relight::worker
