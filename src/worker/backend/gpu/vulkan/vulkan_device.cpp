#include "worker/backend/gpu/vulkan/vulkan_device.h"

#include <algorithm>
#include <utility>

#include "common/base/machine.h"
#include "worker/backend/gpu/gpu_backend.h"
#include "worker/backend/gpu/vulkan/runtime/choice.h"
#include "worker/backend/gpu/vulkan/vendor/vendor.h"

namespace relight::backend {
namespace vulkan {
namespace {

// For shaders, command buffers and the driver's tables.
constexpr Allowances kAllowances{.worker = 192 * kMiB, .standby = 64 * kMiB};

class VulkanDevice final : public Device {
 public:
  VulkanDevice(std::unique_ptr<OpenCard> card, int32_t sharers)
      : card_(std::move(card)), sharers_(sharers) {}

  // Activations are float32 in any case, so float16's range is no risk.
  DType preferred_dtype(DType stored) const override {
    return stored == DType::kBF16 ? DType::kBF16 : DType::kF16;
  }

  // Drivers offer less than all of an idle card, and move what passes their offer to the host.
  Result<int64_t> memory_budget(double utilization) const override {
    int64_t offered = card_->card.offered_memory();
    if (card_->card.kind != Card::kDiscrete) {
      offered = std::min(offered, memory_limits().available / 2) / sharers_;
    }
    return card_budget({offered, offered}, utilization, kAllowances);
  }

  Result<std::unique_ptr<Backend>> make_backend(const BackendConfig& config,
                                                const BackendServices& services) override {
    return make_gpu_backend(config, services, TRY(make_vendor(*card_, config, services)));
  }

 private:
  std::unique_ptr<OpenCard> card_;
  int32_t sharers_;
};

}  // namespace
}  // namespace vulkan

Result<std::unique_ptr<Device>> open_vulkan_device(const Placement& placement) {
  const std::vector<vulkan::Card> cards = TRY(vulkan::choose_cards(TRY(vulkan::list_cards())));
  const vulkan::Card card =
      TRY(card_of_worker(cards, placement.local_index, placement.local_workers));
  return open_vulkan_card(card, placement.local_workers);
}

Result<std::unique_ptr<Device>> open_vulkan_card(const vulkan::Card& card, int32_t sharers) {
  raise_descriptor_limit();  // Each large matrix is one.
  return std::make_unique<vulkan::VulkanDevice>(TRY(vulkan::OpenCard::open(card)), sharers);
}

Result<void> probe_vulkan() {
  const vulkan::Card card = TRY(vulkan::choose_cards(TRY(vulkan::list_cards()))).front();
  if (card.kind == vulkan::Card::kDiscrete) return {};
  return configuration_error("{} is no discrete card, so only --device vulkan takes it.",
                             card.describe());
}

}  // namespace relight::backend
