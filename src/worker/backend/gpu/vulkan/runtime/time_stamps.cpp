#include "worker/backend/gpu/vulkan/runtime/time_stamps.h"

#include <utility>

namespace relight::backend::vulkan {
namespace {

constexpr uint32_t kMostStamps = 8192;
// A clock may have only 36 bits. At a nanosecond a tick, they last over a minute.
constexpr uint64_t kSureBits = (uint64_t{1} << 36) - 1;

}  // namespace

TimeStamps::~TimeStamps() { card_.vk.vkDestroyQueryPool(card_.device, pool_, nullptr); }

Result<void> TimeStamps::record(VkCommandBuffer commands) {
  if (card_.card.seconds_per_tick == 0) {
    return configuration_error("{} cannot time its work.", card_.card.describe());
  }
  if (count_ == kMostStamps) {
    return configuration_error("A step of over {} operations cannot be timed.", kMostStamps / 2);
  }
  const Driver& vk = card_.vk;
  if (pool_ == VK_NULL_HANDLE) {
    const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = kMostStamps};
    TRY(check(vk.vkCreateQueryPool(card_.device, &info, nullptr, &pool_), "make time stamps"));
  }
  if (count_ == 0) vk.vkCmdResetQueryPool(commands, pool_, 0, kMostStamps);
  vk.vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool_, count_++);
  return {};
}

Result<std::vector<double>> TimeStamps::take() {
  std::vector<uint64_t> ticks(std::exchange(count_, 0));
  std::vector<double> seconds;
  if (ticks.empty()) return seconds;
  TRY(check(card_.vk.vkGetQueryPoolResults(
                card_.device, pool_, 0, ticks.size(), ticks.size() * sizeof(uint64_t), ticks.data(),
                sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
            "read its time stamps"));
  seconds.reserve(ticks.size());
  for (const uint64_t tick : ticks) {
    seconds.push_back(static_cast<double>((tick - ticks.front()) & kSureBits) *
                      card_.card.seconds_per_tick);
  }
  return seconds;
}

}  // namespace relight::backend::vulkan
