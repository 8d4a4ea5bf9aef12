#include "tests/worker/backend/gpu/vulkan/targets.h"

#include <mutex>

#include "common/base/environment.h"
#include "tests/support/results.h"
#include "tests/worker/backend/gpu/cards.h"
#include "worker/backend/gpu/vulkan/runtime/choice.h"
#include "worker/backend/gpu/vulkan/vulkan_device.h"

namespace relight::backend::test {
namespace {

class BorrowedDevice final : public Device {
 public:
  explicit BorrowedDevice(Device& device) : device_(device) {}

  DType preferred_dtype(DType stored) const override { return device_.preferred_dtype(stored); }
  Result<int64_t> memory_budget(double utilization) const override {
    return device_.memory_budget(utilization);
  }
  Result<std::unique_ptr<Backend>> make_backend(const BackendConfig& config,
                                                const BackendServices& services) override {
    return device_.make_backend(config, services);
  }

 private:
  Device& device_;
};

// Drivers are unloaded before statics are destroyed, so neither this nor a device ever is.
const std::vector<vulkan::Card>& chosen_cards() {
  static const auto* cards =
      new std::vector(must(vulkan::choose_cards(must(vulkan::list_cards()))));
  return *cards;
}

}  // namespace

vulkan::Card first_card() {
  vulkan::Card copy = chosen_cards().front();
  if (environment_variable("RELIGHT_TEST_CARD_TILES")) copy.prefers_small_work = false;
  return copy;
}

Target target_on(const vulkan::Card& card, const std::string& name, DType dtype) {
  struct Shared {
    std::once_flag opened;
    Device* device = nullptr;
  };
  const auto open = [card, shared = std::make_shared<Shared>()](int) {
    std::call_once(shared->opened,
                   [&] { shared->device = must(open_vulkan_card(card)).release(); });
    return std::make_unique<BorrowedDevice>(*shared->device);
  };
  // Only the KV cache and the inputs of cooperative matrices are rounded to 16 bits.
  const double tolerance = dtype == DType::kF32 ? 2e-5 : dtype == DType::kF16 ? 2e-3 : 1.5e-2;
  const bool rounds_to_bytes = card.has_integer_dots && !card.matrices && dtype != DType::kF32;
  return {
      name, open, dtype, tolerance, rounds_to_bytes ? 2.5e-2 : tolerance, /*is_invariant=*/true};
}

Result<std::unique_ptr<Device>> open_gpu(int32_t rank) {
  static const Target first = target_on(first_card(), "first", DType::kF16);
  if (rank == 0 || first_card().kind == vulkan::Card::kSoftware) return first.open(1);
  return open_vulkan_card(chosen_cards().at(rank));
}

int32_t count_gpus() {
  return first_card().kind == vulkan::Card::kSoftware ? 4 : std::ssize(chosen_cards());
}

bool gpu_is_invariant() { return true; }

// Each of the three methods of products, and each type once.
std::vector<Target> targets() {
  const vulkan::Card card = first_card();
  vulkan::Card without_matrices = card;
  without_matrices.matrices.reset();
  without_matrices.has_integer_dots = true;
  std::vector<Target> all = {target_on(without_matrices, "dots_bf16", DType::kBF16),
                             target_on(card, "floats_f32", DType::kF32)};
  if (card.matrices) all.push_back(target_on(card, "matrices_f16", DType::kF16));
  return all;
}

}  // namespace relight::backend::test
