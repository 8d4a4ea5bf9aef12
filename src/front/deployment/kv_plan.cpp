#include "front/deployment/kv_plan.h"

#include <algorithm>
#include <limits>
#include <string_view>

#include "common/base/numeric.h"

namespace relight::engine {
namespace {

// The prefix cache fills whatever it is given, so on a host the default is modest.
constexpr int64_t kUsualHostBytes = 4 * kGiB;
// About what one request leaves, at its prompt's end and its own.
constexpr int32_t kUsualSnapshots = 4;

// As the tightest rank sees it.
struct Room {
  int64_t bytes_per_block = 0;
  int64_t blocks = std::numeric_limits<int32_t>::max();
};

Room find_room(std::span<const protocol::RankReport> ranks, int64_t promised_bytes) {
  Room room;
  for (const protocol::RankReport& rank : ranks) {
    if (rank.kv_bytes_per_block <= 0) continue;
    room.bytes_per_block = std::max(room.bytes_per_block, rank.kv_bytes_per_block);
    const int64_t left = rank.bytes_left - promised_bytes;
    room.blocks = std::clamp<int64_t>(left / rank.kv_bytes_per_block, 0, room.blocks);
  }
  return room;
}

int64_t blocks_per_line(const CacheShape& shape) {
  return shape.groups.empty() ? std::max(shape.state_blocks, 1) : shape.columns();
}

int64_t blocks_of_states(const CacheShape& shape) { return shape.blocks_needed(0, 1, 1); }

int64_t blocks_wanted(const KvWishes& wishes, const CacheShape& shape, const Room& room,
                      int64_t ranks) {
  if (wishes.blocks) return *wishes.blocks * blocks_per_line(shape) + blocks_of_states(shape);
  if (wishes.bytes) return *wishes.bytes / room.bytes_per_block;
  if (wishes.owns_memory) return room.blocks;
  const int32_t context = wishes.max_model_len;
  const int64_t least = shape.blocks_needed(context, wishes.step_tokens, wishes.block_size);
  const int64_t of_use = shape.blocks_needed(context, context, wishes.block_size) +
                         int64_t{kUsualSnapshots} * shape.state_blocks;
  const int64_t usual = std::min({kUsualHostBytes / ranks / room.bytes_per_block, room.blocks / 2,
                                  of_use * wishes.max_num_seqs});
  return std::min(std::max(usual, least), room.blocks);
}

// Up to what was wished for.
int32_t longest_context(const KvWishes& wishes, const CacheShape& shape, int64_t blocks) {
  int32_t fits = 0;
  for (int32_t most = wishes.max_model_len; fits < most;) {
    const int32_t middle = most - (most - fits) / 2;
    if (shape.blocks_needed(middle, 1, wishes.block_size) <= blocks) {
      fits = middle;
    } else {
      most = middle - 1;
    }
  }
  return fits;
}

std::string_view way_to_grow(const KvWishes& wishes) {
  if (wishes.blocks) return "raise --num-gpu-blocks-override";
  if (wishes.bytes) return "raise --kv-cache-memory-bytes (or VLLM_CPU_KVCACHE_SPACE)";
  return wishes.owns_memory ? "raise --gpu-memory-utilization" : "give Relight more memory";
}

}  // namespace

int32_t KvPlan::whole_lines() const {
  return static_cast<int32_t>((blocks - blocks_of_states(shape)) / blocks_per_line(shape));
}

Result<KvPlan> plan_kv(const KvWishes& wishes, std::span<const protocol::RankReport> ranks) {
  const Room room = find_room(ranks, wishes.promised_bytes);
  if (room.bytes_per_block == 0) return KvPlan{.max_model_len = wishes.max_model_len};

  const CacheShape& shape = ranks.front().cache;
  if (std::ranges::count(ranks, shape, &protocol::RankReport::cache) != std::ssize(ranks)) {
    return configuration_error(
        "The workers disagree on the shape of the KV cache. Give every host the same model.");
  }

  const int64_t blocks = blocks_wanted(wishes, shape, room, std::ssize(ranks));
  const auto mib = [&](int64_t count) { return count * room.bytes_per_block / kMiB; };
  if (blocks > room.blocks) {
    return configuration_error(
        "The KV cache was given {} MiB, but only {} MiB of memory is left beside the weights; "
        "lower {}.",
        mib(blocks), mib(room.blocks),
        wishes.blocks ? "--num-gpu-blocks-override"
                      : "--kv-cache-memory-bytes (or VLLM_CPU_KVCACHE_SPACE)");
  }
  const int32_t context = longest_context(wishes, shape, blocks);
  if (context == 0) {
    return configuration_error("There is no memory for a KV cache beside the weights; {}.",
                               way_to_grow(wishes));
  }
  if (context < wishes.max_model_len && !wishes.shorten_context_to_fit) {
    return configuration_error(
        "The KV cache's memory ({} MiB) holds {} tokens, fewer than one request of the maximum "
        "length, {}; set --max-model-len to {} or less, or {}.",
        mib(blocks), context, wishes.max_model_len, context, way_to_grow(wishes));
  }
  return KvPlan{.blocks = static_cast<int32_t>(blocks), .max_model_len = context, .shape = shape};
}

}  // namespace relight::engine
