#include "worker/backend/gpu/storage/kv_cache.h"

#include <algorithm>
#include <utility>

#include "common/base/check.h"

namespace relight::backend::gpu {
namespace {

constexpr size_t kChecksAtOnce = 16384;
constexpr size_t kUsualPieces = 512;
// Of every layer in a block, so that each type's wide loads may start there.
constexpr int64_t kLayerAlignment = 64;

template <typename T>
Result<void> upload_table(Context& context, DeviceBuffer& buffer, const std::vector<T>& table) {
  if (table.empty()) return {};
  TRY(buffer.reserve(context.memory, table.size() * sizeof(T)));
  return context.queue.write_now(buffer.data(), table.data(), table.size() * sizeof(T));
}

}  // namespace

Result<void> KvCache::reserve(CacheLayout layout) {
  layout_ = std::move(layout);
  place_layers();
  TRY(upload_tiles());
  // A pool that takes all of the budget leaves nothing for it.
  TRY(shift_table_.reserve(context_.memory, kUsualPieces * sizeof(int64_t)));
  TRY(checks_.reserve(context_.memory, kChecksAtOnce * sizeof(BlockCheck)));
  return verdicts_.reserve(context_.memory, kChecksAtOnce * sizeof(int32_t));
}

void KvCache::place_layers() {
  block_bytes_ = layout_.floats_per_block * int64_t{sizeof(float)};
  block_checksums_ = layout_.tiles_per_block;
  starts_.clear();
  std::vector<Start> ends(layout_.shape.columns());
  for (const auto& [shape, column] : layout_.kv) {
    Start& end = ends[column];
    starts_.push_back(end);
    end.bytes += round_up(layer_bytes(shape), kLayerAlignment);
    end.checksums += vectors(shape);
    block_bytes_ = std::max(block_bytes_, end.bytes);
    block_checksums_ = std::max(block_checksums_, end.checksums);
  }
}

Result<void> KvCache::upload_tiles() {
  std::vector<TilePlace> places;
  first_places_.clear();
  for (const CacheLayout::State& state : layout_.states) {
    first_places_.push_back(std::ssize(places));
    places.insert(places.end(), state.tiles.begin(), state.tiles.end());
  }
  TRY(upload_table(context_, places_, places));
  return upload_table(context_, extents_, layout_.extents);
}

Result<bool> KvCache::attach(int32_t blocks) {
  const int64_t all_blocks = blocks + (has_windows() ? 1 : 0);
  const int64_t bytes = all_blocks * bytes_per_block();
  TRY(context_.memory.budget.grow_kv_to(bytes));
  arena_ = TRY(context_.memory.open_spans("kv"));
  const int64_t most_blocks = (context_.memory.largest_span() - Arena::kAlignment) /
                              std::max<int64_t>(bytes_per_block(), 1);
  piece_blocks_ = std::max<int64_t>(
      ceil_div(all_blocks, ceil_div(std::max<int64_t>(all_blocks, 1), most_blocks)), 1);
  const int64_t checksum_bytes =
      round_up(piece_blocks_ * block_checksums_ * sizeof(uint32_t), Arena::kAlignment);
  bool found = true;
  shifts_.clear();
  for (int64_t first = 0; first == 0 || first < all_blocks; first += piece_blocks_) {
    const std::string name = fmt::format("pool{}", shifts_.size());
    const int64_t count = std::min<int64_t>(piece_blocks_, all_blocks - first);
    const Arena::Span span = TRY(arena_->claim(name, checksum_bytes + count * block_bytes_));
    if (!span.complete) TRY(arena_->mark_complete(name));
    found = found && span.complete;
    if (first == 0) {
      checksums_ = reinterpret_cast<uint32_t*>(span.data);
      values_ = span.data + checksum_bytes;
    }
    shifts_.push_back(reinterpret_cast<intptr_t>(span.data) -
                      reinterpret_cast<intptr_t>(checksums_));
  }
  TRY(upload_table(context_, shift_table_, shifts_));
  blocks_ = blocks;
  if (has_windows()) context_.queue.fill(block(blocks), 0, block_bytes_);
  TRY(context_.queue.status());
  return found;
}

KvLayer KvCache::layer(int32_t index) const {
  RELIGHT_CHECK(values_ != nullptr && index < std::ssize(layout_.kv));
  const auto& [shape, column] = layout_.kv[index];
  return {.values = values_ + starts_[index].bytes,
          .checksums = checksums_ + starts_[index].checksums,
          .block_values = block_bytes_ / static_cast<int64_t>(size_of(type())),
          .block_checksums = block_checksums_,
          .column = column,
          .type = type(),
          .heads = shape.kv_heads,
          .head_size = shape.head_size,
          .block_size = context_.config.block_size,
          .latent = shape.latent_size != 0,
          .pieces = pieces()};
}

StateLayer KvCache::state(int32_t index) const {
  RELIGHT_CHECK(values_ != nullptr && index < std::ssize(layout_.states));
  const CacheLayout::State& state = layout_.states[index];
  return {.memory = state_memory(),
          .places = places_.data<TilePlace>() + first_places_[index],
          .tiles = static_cast<int32_t>(state.tiles.size()),
          .tile_floats = state.tile_floats};
}

StateMemory KvCache::state_memory() const {
  return {.values = reinterpret_cast<float*>(values_),
          .checksums = checksums_,
          .block_floats = block_bytes_ / int64_t{sizeof(float)},
          .block_checksums = block_checksums_,
          .pieces = pieces()};
}

Result<std::vector<int32_t>> KvCache::find_damaged(std::span<const BlockCheck> checks) {
  const int32_t columns = layout_.shape.columns();
  std::vector<std::vector<BlockCheck>> by_column(columns + 1);
  for (BlockCheck check : checks) {
    const int32_t column = std::min(check.part, columns);
    check.part -= column;
    by_column[column].push_back(check);
  }
  std::vector<int32_t> damaged;
  for (int32_t column = 0; column <= columns; ++column) {
    for (std::span<const BlockCheck> rest = by_column[column]; !rest.empty();) {
      const size_t count = std::min(kChecksAtOnce, rest.size());
      TRY(add_damaged(std::exchange(rest, rest.subspan(count)).first(count), column, damaged));
      context_.services.progress.advance();
    }
  }
  return damaged;
}

Result<void> KvCache::add_damaged(std::span<const BlockCheck> checks, int32_t column,
                                  std::vector<int32_t>& damaged) {
  Queue& queue = context_.queue;
  std::vector<int32_t> verdicts(checks.size());
  const size_t verdict_bytes = verdicts.size() * sizeof(int32_t);
  TRY(queue.write_now(checks_.data(), checks.data(), checks.size_bytes()));
  TRY(queue.write_now(verdicts_.data(), verdicts.data(), verdict_bytes));
  if (column == layout_.shape.columns()) {
    context_.kernels.check_states(verdicts_.data<int32_t>(), checks_.data<BlockCheck>(),
                                  checks.size(), state_memory(), extents_.data<TileExtent>(),
                                  layout_.tiles_per_block);
  }
  for (int32_t index = 0; index < std::ssize(layout_.kv); ++index) {
    if (layout_.kv[index].column != column) continue;
    context_.kernels.check_blocks(verdicts_.data<int32_t>(), checks_.data<BlockCheck>(),
                                  checks.size(), layer(index));
  }
  TRY(queue.read_now(verdicts.data(), verdicts_.data(), verdict_bytes));
  for (size_t i = 0; i < checks.size(); ++i) {
    if (verdicts[i] != 0) damaged.push_back(checks[i].block);
  }
  return {};
}

Result<void> KvCache::prepare_copies() {
  ferry_ = TRY(context_.vendor->open_ferry());
  return {};
}

Result<void> KvCache::copy_out(std::span<const BlockCopy> copies) {
  return ferry_->to_host(crossings_of(copies));
}

Result<void> KvCache::copy_in(std::span<const BlockCopy> copies) {
  return ferry_->to_device(crossings_of(copies));
}

std::vector<Crossing> KvCache::crossings_of(std::span<const BlockCopy> copies) const {
  std::vector<Crossing> crossings;
  if (bytes_per_block() == 0) return crossings;
  const size_t checksum_bytes = block_checksums_ * sizeof(uint32_t);
  for (const auto& [index, host] : copies) {
    std::byte* piece = reinterpret_cast<std::byte*>(checksums_) + shifts_[index / piece_blocks_];
    crossings.push_back({block(index), host, static_cast<size_t>(block_bytes_)});
    crossings.push_back(
        {piece + index % piece_blocks_ * checksum_bytes, host + block_bytes_, checksum_bytes});
  }
  return crossings;
}

Result<void> KvCache::damage(int32_t index) {
  context_.queue.fill(block(index), kDamageByte, std::min(kDamagedBytes, block_bytes_));
  return context_.queue.finish();
}

}  // namespace relight::backend::gpu
