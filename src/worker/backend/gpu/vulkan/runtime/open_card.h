#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "worker/backend/gpu/vulkan/runtime/card.h"

namespace relight::backend::vulkan {

// A shader with the values of its specialization constants, from number 2 on.
struct Kernel {
  std::string_view shader;
  std::vector<int32_t> constants;
  int32_t threads = 256;

  auto operator<=>(const Kernel&) const = default;
};

// Transfers have a queue of their own, if the card has two.
enum class Lane : uint8_t { kSteps, kTransfers };

struct BufferPlace {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceSize offset = 0;
};

// A card's logical device, with its queues and pipelines. Any thread may use it.
class OpenCard {
 public:
  static Result<std::unique_ptr<OpenCard>> open(const Card& card);

  explicit OpenCard(Card card) : card(std::move(card)) {}
  OpenCard(const OpenCard&) = delete;
  OpenCard& operator=(const OpenCard&) = delete;
  ~OpenCard();

  // It is compiled at its first use. Drivers keep the result on disk, for the next worker.
  Result<VkPipeline> pipeline(const Kernel& kernel);
  Result<void> submit(Lane lane, const VkSubmitInfo& work);

  // Copies need the buffer that an address lies in.
  void add_buffer(const void* start, VkBuffer buffer);
  void remove_buffer(const void* start);
  BufferPlace place_of(const void* address);

  const Card card;
  const Driver& vk = *card.driver;
  VkDevice device = VK_NULL_HANDLE;
  uint32_t queue_family = 0;
  VkPipelineLayout layout = VK_NULL_HANDLE;  // Of every shader: push constants, and no bindings.

 private:
  Result<void> create_device();
  Result<VkPipeline> compile(const Kernel& kernel) const;

  std::array<VkQueue, 2> queues_{};
  std::mutex queue_mutex_;
  std::mutex pipeline_mutex_;
  std::map<Kernel, VkPipeline> pipelines_;
  std::mutex buffer_mutex_;
  std::map<uintptr_t, VkBuffer> buffers_;
};

}  // namespace relight::backend::vulkan
