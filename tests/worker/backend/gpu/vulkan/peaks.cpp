// A card's bandwidth, by a copy within its memory. Vulkan has no library of products that would
// show its arithmetic peak.

#include "common/base/numeric.h"
#include "tests/worker/backend/gpu/roofline.h"
#include "worker/backend/gpu/vulkan/runtime/choice.h"
#include "worker/backend/gpu/vulkan/vendor/queue.h"
#include "worker/backend/gpu/vulkan/vulkan_device.h"

namespace relight::backend {
namespace vulkan {
namespace {

Result<double> measure_bandwidth(const Card& card) {
  // Radeons have up to 128 MiB of cache.
  const size_t bytes = card.prefers_small_work ? 8 * kMiB : 512 * kMiB;
  const auto opened = TRY(OpenCard::open(card));
  const auto from = TRY(Buffer::allocate(*opened, bytes, Buffer::kOnCard));
  const auto to = TRY(Buffer::allocate(*opened, bytes, Buffer::kOnCard));
  Progress unread{};
  const auto queue = TRY(VulkanQueue::create(*opened, Lane::kSteps, unread));
  const auto copy = [&] {
    queue->copy(to->on_device, from->on_device, bytes);
    return queue->status();
  };
  return 2.0 * bytes / TRY(seconds_for(copy, [&] { return queue->finish(); }));
}

}  // namespace
}  // namespace vulkan

Result<MeasuredCard> measure_card() {
  const vulkan::Card card = TRY(vulkan::choose_cards(TRY(vulkan::list_cards()))).front();
  const double bandwidth = TRY(vulkan::measure_bandwidth(card));
  std::unique_ptr<Device> device = TRY(open_vulkan_card(card));
  return MeasuredCard{std::move(device), card.describe(), {.bytes_per_second = bandwidth}};
}

}  // namespace relight::backend
