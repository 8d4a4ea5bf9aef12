#include "front/core/tiers/tiers.h"

#include <algorithm>
#include <chrono>
#include <iterator>

#include "common/base/numeric.h"

namespace relight::core {
namespace {

using protocol::Lane;
using protocol::Route;
using protocol::Tier;

constexpr Duration kRestAfterFault = std::chrono::seconds(10);
// How often idle workers are asked about copies that nobody waits for.
constexpr Duration kIdleReportPeriod = std::chrono::milliseconds(20);
constexpr int32_t kStepsAhead = 2;

}  // namespace

void Tiers::open(const WorkersReady& workers) {
  const protocol::Inventory& found = workers.inventory;
  host_ = BlockPool(config_.tiers.swaps ? found.host_blocks : 0);
  disk_ = BlockPool(config_.tiers.uses_disk && host_.size() > 0 ? found.disk_blocks : 0);
  bytes_per_block_ = workers.bytes_per_block;
  notes_.assign(device_.size(), {});
  device_.watch(*this);

  const CacheShape& shape = workers.cache;
  const int64_t step_blocks =
      int64_t{shape.columns()} * ceil_div(config_.max_num_batched_tokens, config_.block_size) +
      shape.state_blocks;
  blocks_ahead_ = static_cast<int32_t>(
      std::min<int64_t>({kStepsAhead * step_blocks, device_.size() / 4, host_.size() / 4}));

  if (!config_.prefix_caching) return;
  std::vector<int32_t> sizes = {shape.state_blocks};
  for (const CacheGroup& group : shape.groups) sizes.push_back(group.columns);
  for (const Tier tier : {Tier::kDevice, Tier::kHost, Tier::kDisk}) {
    std::vector<protocol::Label> labels;
    std::ranges::copy_if(found.labels, std::back_inserter(labels),
                         [&](const protocol::Label& label) { return label.tier == tier; });
    // The device labels a prefix from its start, and its end is what should go first. The others
    // label what they are given, in the order in which the device evicted it.
    pool_of(tier).adopt(std::move(labels), sizes,
                        tier == Tier::kDevice ? Coldest::kLatest : Coldest::kEarliest);
  }
  for (const Entry entry : host_.by_age()) queue_write(*host_.key(entry));
}

BlockPool& Tiers::pool_of(Tier tier) {
  if (tier == Tier::kDevice) return device_;
  return tier == Tier::kHost ? host_ : disk_;
}

bool Tiers::has(const BlockHash& key) const {
  return host_.size() > 0 && !is_resting() && (host_.find(key) || find_readable(key));
}

void Tiers::restore(std::span<const BlockHash> keys) {
  // First all are held, since making room on the device may evict from host memory.
  std::vector<std::pair<BlockPool*, Entry>> sources;
  for (const BlockHash& key : keys) {
    BlockPool& pool = host_.find(key) ? host_ : disk_;
    pool.share(sources.emplace_back(&pool, *pool.find(key)).second);
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto [pool, source] = sources[i];
    const Arrival arrival{.entry = device_.allocate(pool->size_of(source)), .ticket = ++tickets_};
    device_.promise(arrival.entry, keys[i]);
    device_.distrust(arrival.entry);
    notes_[arrival.entry].ticket = arrival.ticket;
    if (pool == &host_) {
      load(source, keys[i], arrival);
    } else {
      fetches_.push_back({.from = source, .key = keys[i], .arrival = arrival});
    }
  }
}

void Tiers::forget_private(const BlockHash& key) {
  withdraw(key);
  const std::optional<Entry> entry = device_.find(key);
  if (!entry) return;
  fence_ = std::max(fence_, notes_[*entry].last_copy);
  notes_[*entry].is_swapped = false;
  device_.uncache(*entry);
}

void Tiers::withdraw(const BlockHash& key) {
  for (BlockPool* pool : {&host_, &disk_}) {
    if (const std::optional<Entry> entry = pool->find(key)) pool->uncache(*entry);
  }
}

void Tiers::on_evicting(Entry entry) {
  if (!is_worth_storing(entry)) return;
  if (const std::optional<Entry> kept = host_.find(*device_.key(entry))) return host_.touch(*kept);
  store(entry);
}

void Tiers::on_emptied(Entry entry) {
  fence_ = std::max(fence_, std::exchange(notes_[entry], {}).last_copy);
}

bool Tiers::is_worth_storing(Entry entry) const {
  if (host_.size() == 0 || is_resting() || is_arriving(entry)) return false;
  return notes_[entry].is_swapped ||
         (config_.tiers.keeps_evicted && device_.prospect(entry) == Prospect::kGood);
}

// What is stored while steps run need not be waited for when it is evicted.
void Tiers::store_ahead() {
  if (std::exchange(allocations_seen_, device_.allocations()) == device_.allocations()) return;
  int32_t ready = device_.empty_blocks();
  for (const Entry entry : device_.by_age()) {
    if (ready >= blocks_ahead_) break;
    ready += device_.size_of(entry);
    if (is_worth_storing(entry) && !host_.find(*device_.key(entry))) store(entry);
  }
}

// Its copy can be found at once, since a load would follow it in the same lane.
void Tiers::store(Entry entry) {
  if (host_.free_blocks() < device_.size_of(entry)) {
    ++totals_.dropped_stores;
    return;
  }
  const BlockHash key = *device_.key(entry);
  const Entry to = host_.allocate(device_.size_of(entry));
  host_.promise(to, key);
  notes_[entry].last_copy =
      copies_.add({.route = Route::kStore, .key = key, .from = entry, .to = to}, device_, host_);
}

// It takes over the caller's hold on `from`.
void Tiers::load(Entry from, const BlockHash& key, Arrival arrival) {
  notes_[arrival.entry].last_copy = copies_.add(
      {.route = Route::kLoad, .key = key, .from = from, .to = arrival.entry, .arrival = arrival},
      host_, device_);
}

void Tiers::prepare_copies() {
  if (host_.size() == 0) return;
  start_reads();
  if (is_saving()) go_on_saving();
  store_ahead();
  start_writes();
}

bool Tiers::has_labels() const {
  return config_.prefix_caching &&
         (device_.has_new_labels() || host_.has_new_labels() || disk_.has_new_labels());
}

bool Tiers::is_awaited() const {
  return is_saving() || !copies_.in(Lane::kMemory).empty() || !fetches_.empty() ||
         (!copies_.in(Lane::kReads).empty() && !reads_are_stuck_);
}

bool Tiers::wants_step() {
  if (saving_ == Saving::kAsked) list_what_to_save();
  prepare_copies();
  if (has_labels() || copies_.has_unsent() || !lost_.empty()) return true;
  return !copies_.empty() && (is_awaited() || now_ - last_orders_ >= kIdleReportPeriod);
}

protocol::CacheOrders Tiers::take_orders(protocol::StepId step) {
  prepare_copies();
  last_orders_ = now_;
  protocol::CacheOrders orders{
      .copies = copies_.send(step), .fence = fence_, .lingers = is_awaited()};
  if (!has_labels()) return orders;
  for (const Tier tier : {Tier::kDevice, Tier::kHost, Tier::kDisk}) {
    pool_of(tier).take_labels(tier, orders.labels);
  }
  labels_in_flight_.emplace_back(step, orders.labels);
  return orders;
}

std::vector<Entry> Tiers::on_report(protocol::StepId step, const protocol::CopyReport& report) {
  if (!labels_in_flight_.empty() && labels_in_flight_.front().first == step) {
    labels_in_flight_.pop_front();
  }
  if (host_.size() == 0) return {};
  totals_.store_seconds += std::max(0.0, report.store_seconds);
  totals_.load_seconds += std::max(0.0, report.load_seconds);
  int32_t blocks_read = 0;
  for (const Transfer& transfer : copies_.take_ended(step, report)) {
    if (transfer.failed) on_disk_failure(transfer);
    if (transfer.route == Route::kRead) blocks_read += transfer.blocks;
    conclude(transfer);
  }
  watch_reads(step, blocks_read);
  return std::exchange(lost_, {});
}

std::vector<Entry> Tiers::abandon() {
  for (const auto& [step, labels] : std::exchange(labels_in_flight_, {})) {
    for (const protocol::Label& label : labels) pool_of(label.tier).relabel(label.block);
  }
  for (const Transfer& transfer : copies_.abandon()) conclude(transfer);
  drop_fetches();
  seen_reading_.reset();
  reads_are_stuck_ = false;
  allocations_seen_.reset();
  fence_ = 0;
  for (Note& note : notes_) note.last_copy = 0;
  if (is_saving()) saving_ = Saving::kAsked;
  return std::exchange(lost_, {});
}

void Tiers::suspect_copies() {
  if (!copies_.empty()) rests_until_ = now_ + kRestAfterFault;
}

void Tiers::conclude(const Transfer& transfer) {
  switch (transfer.route) {
    case Route::kStore:
      return on_stored(transfer);
    case Route::kLoad:
      return on_loaded(transfer);
    case Route::kWrite:
      return on_written(transfer);
    case Route::kRead:
      return on_read(transfer);
  }
}

void Tiers::on_stored(const Transfer& transfer) {
  if (transfer.failed) {
    host_.uncache(transfer.to);
  } else {
    totals_.stored_bytes += bytes_of(transfer.blocks);
    host_.fill(transfer.to);
    queue_write(transfer.key);
  }
  host_.release(transfer.to);
}

void Tiers::on_loaded(const Transfer& transfer) {
  if (transfer.failed) {
    lose(transfer.arrival);
  } else {
    totals_.loaded_bytes += bytes_of(transfer.blocks);
    if (is_valid(transfer.arrival)) {
      notes_[transfer.to].ticket = 0;
      device_.fill(transfer.to);
    }
    // The next to be swapped out reuses its pages.
    if (!config_.tiers.keeps_evicted) host_.uncache(transfer.from);
  }
  host_.release(transfer.from);
}

void Tiers::lose(Arrival arrival) {
  if (!is_valid(arrival)) return;
  notes_[arrival.entry].ticket = 0;
  if (!device_.is_free(arrival.entry)) lost_.push_back(arrival.entry);
  device_.uncache(arrival.entry);
}

TierStats Tiers::stats() const {
  TierStats stats = totals_;
  stats.host_bytes = host_.size() * bytes_per_block_;
  stats.host_bytes_used = (host_.size() - host_.empty_blocks()) * bytes_per_block_;
  stats.host_bytes_held = (host_.size() - host_.free_blocks()) * bytes_per_block_;
  stats.disk_bytes = disk_.size() * bytes_per_block_;
  stats.disk_bytes_used = (disk_.size() - disk_.empty_blocks()) * bytes_per_block_;
  return stats;
}

}  // namespace relight::core
