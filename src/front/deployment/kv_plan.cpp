#include "front/deployment/kv_plan.h"

#include <algorithm>
#include <limits>
#include <string_view>

#include "common/base/numeric.h"

namespace relight::engine {
namespace {

// The prefix cache fills whatever it is given, so on a host the default is modest.
constexpr int64_t kUsualHostBytes = 4 * kGiB;

// As the tightest rank sees it.
struct Room {
  int64_t bytes_per_block = 0;
  int64_t blocks = std::numeric_limits<int32_t>::max();
};

Room find_room(std::span<const protocol::RankReport> ranks) {
  Room room;
  for (const protocol::RankReport& rank : ranks) {
    if (rank.kv_bytes_per_block <= 0) continue;
    room.bytes_per_block = std::max(room.bytes_per_block, rank.kv_bytes_per_block);
    room.blocks = std::clamp<int64_t>(rank.bytes_left / rank.kv_bytes_per_block, 0, room.blocks);
  }
  return room;
}

int64_t blocks_wanted(const KvWishes& wishes, const Room& room, int64_t ranks) {
  if (wishes.blocks) return *wishes.blocks;
  if (wishes.bytes) return *wishes.bytes / room.bytes_per_block;
  if (wishes.owns_memory) return room.blocks;
  const int64_t one_sequence = ceil_div(int64_t{wishes.max_model_len}, wishes.block_size);
  const int64_t usual = std::min({kUsualHostBytes / ranks / room.bytes_per_block, room.blocks / 2,
                                  one_sequence * wishes.max_num_seqs});
  return std::min(std::max(usual, one_sequence), room.blocks);
}

std::string_view way_to_grow(const KvWishes& wishes) {
  if (wishes.blocks) return "raise --num-gpu-blocks-override";
  if (wishes.bytes) return "raise --kv-cache-memory-bytes (or VLLM_CPU_KVCACHE_SPACE)";
  return wishes.owns_memory ? "raise --gpu-memory-utilization" : "give Relight more memory";
}

}  // namespace

Result<KvPlan> plan_kv(const KvWishes& wishes, std::span<const protocol::RankReport> ranks) {
  const Room room = find_room(ranks);
  if (room.bytes_per_block == 0) return KvPlan{.max_model_len = wishes.max_model_len};

  const int64_t blocks = blocks_wanted(wishes, room, std::ssize(ranks));
  const auto mib = [&](int64_t count) { return count * room.bytes_per_block / kMiB; };
  if (blocks > room.blocks) {
    return configuration_error(
        "The KV cache was given {} MiB, but only {} MiB of memory is left beside the weights; "
        "lower {}.",
        mib(blocks), mib(room.blocks),
        wishes.blocks ? "--num-gpu-blocks-override"
                      : "--kv-cache-memory-bytes (or VLLM_CPU_KVCACHE_SPACE)");
  }
  if (blocks == 0) {
    return configuration_error("There is no memory for a KV cache beside the weights; {}.",
                               way_to_grow(wishes));
  }
  const int64_t tokens = blocks * wishes.block_size;
  if (tokens < wishes.max_model_len && !wishes.shorten_context_to_fit) {
    return configuration_error(
        "The KV cache's memory ({} MiB) holds {} tokens, fewer than one request of the maximum "
        "length, {}; set --max-model-len to {} or less, or {}.",
        mib(blocks), tokens, wishes.max_model_len, tokens, way_to_grow(wishes));
  }
  return KvPlan{
      .blocks = static_cast<int32_t>(blocks),
      .max_model_len = static_cast<int32_t>(std::min<int64_t>(tokens, wishes.max_model_len))};
}

}  // namespace relight::engine
