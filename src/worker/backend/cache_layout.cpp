#include "worker/backend/cache_layout.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "common/base/numeric.h"
#include "worker/backend/device.h"

namespace relight::backend {
namespace {

// Smaller blocks waste less, but every column lengthens the tables that a step is sent.
constexpr int32_t kUsualMostColumns = 16;
// Waste is judged on a sequence of this length, in which full attention outweighs a window.
constexpr int32_t kUsualLength = 8192;

// Fills blocks with one thing after another, and never parts a thing.
class BlockFiller {
 public:
  explicit BlockFiller(int64_t capacity) : capacity_(capacity) {}

  TilePlace add(int64_t size) {
    if (blocks_ == 0 || used_ + size > capacity_) {
      ++blocks_;
      used_ = things_ = 0;
    }
    used_ += size;
    return {.block = blocks_ - 1, .index = things_++, .offset = used_ - size};
  }

  int32_t blocks() const { return blocks_; }

 private:
  int64_t capacity_;
  int32_t blocks_ = 0;
  int32_t things_ = 0;
  int64_t used_ = 0;
};

int64_t padded_floats(const StateShape& state) {
  return round_up(int64_t{state.tile_floats}, kTileAlignment);
}

class CachePacker {
 public:
  CachePacker(std::span<const CacheNeeds> stages, const BackendConfig& config)
      : stages_(stages), config_(config) {}

  CacheLayout lay_out() const {
    const int64_t block_bytes = best_block_bytes();
    const CacheNeeds& own = stages_[config_.stage];
    CacheLayout layout{.shape = {.groups = groups(block_bytes)}, .encoder = own.encoder};
    layout.kv = place_kv(own, layout.shape.groups, block_bytes);
    for (const CacheNeeds& stage : stages_) {
      BlockFiller filler(block_bytes / int64_t{sizeof(float)});
      std::vector<CacheLayout::State> states = place_states(stage, filler);
      if (&stage == &own) layout.states = std::move(states);
      layout.shape.state_blocks = std::max(layout.shape.state_blocks, filler.blocks());
    }
    list_extents(layout);
    return layout;
  }

 private:
  // A group's window, and whether it is the draft's.
  using GroupKey = std::pair<int32_t, bool>;

  // A window that no sequence can fill passes nothing.
  GroupKey group_of(const KvShape& kv) const {
    return {kv.window < config_.max_model_len && !kv.is_draft ? kv.window : 0, kv.is_draft};
  }

  int64_t bytes_of(const KvShape& kv) const {
    const int64_t value_bytes = config_.fp8_kv_cache ? 1 : size_of(config_.dtype);
    return value_bytes * kv.vectors_per_position() * kv.head_size * config_.block_size;
  }

  // Those at which the first few layers of some group fill a block, and that hold any one thing.
  std::set<int64_t> candidates() const {
    std::set<int64_t> sizes;
    int64_t least = 0;
    for (const CacheNeeds& stage : stages_) {
      std::map<GroupKey, int64_t> bytes_by_group;
      for (const KvShape& kv : stage.kv) {
        sizes.insert(bytes_by_group[group_of(kv)] += bytes_of(kv));
        least = std::max(least, bytes_of(kv));
      }
      for (const StateShape& state : stage.states) {
        least = std::max<int64_t>(least, padded_floats(state) * int64_t{sizeof(float)});
      }
    }
    sizes.erase(sizes.begin(), sizes.lower_bound(least));
    sizes.insert(least);
    return sizes;
  }

  int64_t best_block_bytes() const {
    const int32_t length = std::min(config_.max_model_len, kUsualLength);
    int64_t best = 0;
    int64_t least_bytes = std::numeric_limits<int64_t>::max();
    const std::set<int64_t> sizes = candidates();
    for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
      const CacheShape shape{.groups = groups(*size)};
      const int32_t columns = shape.columns();
      // With no KV to cut up, a state may as well be one block.
      if (columns == 0) return std::numeric_limits<int64_t>::max();
      if (best != 0 && columns > kUsualMostColumns) break;
      const int64_t bytes = shape.blocks_needed(length, 1, config_.block_size) * *size;
      if (bytes < least_bytes) {
        best = *size;
        least_bytes = bytes;
      }
      // Parting a lone group could only even out the stages, which each size their own blocks.
      if (columns == 1) break;
    }
    return best;
  }

  // Full attention first, then by window. Each has the columns that its largest stage needs.
  std::vector<CacheGroup> groups(int64_t block_bytes) const {
    std::map<GroupKey, int32_t> columns_by_group;
    for (const CacheNeeds& stage : stages_) {
      std::map<GroupKey, BlockFiller> fillers;
      for (const KvShape& kv : stage.kv) {
        BlockFiller& filler = fillers.try_emplace(group_of(kv), block_bytes).first->second;
        int32_t& columns = columns_by_group[group_of(kv)];
        columns = std::max(columns, filler.add(bytes_of(kv)).block + 1);
      }
    }
    std::vector<CacheGroup> found;
    found.reserve(columns_by_group.size());
    for (const auto& [key, columns] : columns_by_group) {
      found.push_back({.window = key.first, .columns = columns, .is_draft = key.second});
    }
    return found;
  }

  std::vector<CacheLayout::Kv> place_kv(const CacheNeeds& stage, std::span<const CacheGroup> all,
                                        int64_t block_bytes) const {
    std::vector<CacheLayout::Kv> placed(stage.kv.size());
    int32_t first_column = 0;
    for (const CacheGroup& group : all) {
      BlockFiller filler(block_bytes);
      for (size_t i = 0; i < placed.size(); ++i) {
        const KvShape& kv = stage.kv[i];
        if (group_of(kv) != GroupKey(group.window, group.is_draft)) continue;
        placed[i] = {.shape = kv, .column = first_column + filler.add(bytes_of(kv)).block};
      }
      first_column += group.columns;
    }
    return placed;
  }

  // The largest tiles go first, so that small ones do not leave gaps among them.
  static std::vector<CacheLayout::State> place_states(const CacheNeeds& stage,
                                                      BlockFiller& filler) {
    std::multimap<int64_t, size_t> largest_first;
    for (size_t i = 0; i < stage.states.size(); ++i) {
      largest_first.emplace(-padded_floats(stage.states[i]), i);
    }
    std::vector<CacheLayout::State> placed(stage.states.size());
    for (const auto& [order, i] : largest_first) {
      const StateShape& state = stage.states[i];
      placed[i].tile_floats = state.tile_floats;
      for (int32_t tile = 0; tile < state.tiles; ++tile) {
        placed[i].tiles.push_back(filler.add(padded_floats(state)));
      }
    }
    return placed;
  }

  static void list_extents(CacheLayout& layout) {
    for (const CacheLayout::State& state : layout.states) {
      for (const TilePlace& tile : state.tiles) {
        layout.tiles_per_block = std::max(layout.tiles_per_block, tile.index + 1);
        layout.floats_per_block = std::max(
            layout.floats_per_block, round_up(tile.offset + state.tile_floats, kTileAlignment));
      }
    }
    const size_t tiles_per_block = layout.tiles_per_block;
    layout.extents.resize(layout.shape.state_blocks * tiles_per_block);
    for (const CacheLayout::State& state : layout.states) {
      for (const TilePlace& tile : state.tiles) {
        layout.extents[tile.block * tiles_per_block + tile.index] = {tile.offset,
                                                                     state.tile_floats};
      }
    }
  }

  std::span<const CacheNeeds> stages_;
  const BackendConfig& config_;
};

}  // namespace

CacheLayout lay_out_cache(std::span<const CacheNeeds> stages, const BackendConfig& config) {
  return CachePacker(stages, config).lay_out();
}

}  // namespace relight::backend
