#include "worker/backend/gpu/vulkan/doctor.h"

#include <algorithm>
#include <array>
#include <string>

#include "common/base/environment.h"
#include "common/base/numeric.h"
#include "worker/backend/gpu/vulkan/runtime/choice.h"
#include "worker/backend/gpu/vulkan/vendor/kernels.h"
#include "worker/backend/gpu/vulkan/vendor/memory.h"

namespace relight::backend {
namespace vulkan {
namespace {

constexpr std::string_view kTopic = "Vulkan";

// What recovery rests on: memory that a shader can use when only its descriptor was left.
Result<void> try_card(const Card& card) {
  const auto opened = TRY(OpenCard::open(card));
  Progress unread{};
  LocalVault vault;
  const auto queue = TRY(VulkanQueue::create(*opened, Lane::kSteps, unread));
  std::array<float, 4> values = {1, 2, 3, 4};
  const auto space = TRY(VulkanMemory(*opened, *queue, kGiB, vault).one_chunk(sizeof(values)));
  TRY(space->map_chunk(0, TRY(space->create_chunk()).get()));
  TRY(queue->write_now(space->base(), values.data(), sizeof(values)));
  const Rows row{space->base(), DType::kF32, values.size(), values.size()};
  VulkanKernels(*queue).multiply_rows(row, row, 1);
  TRY(queue->read_now(values.data(), space->base(), sizeof(values)));
  if (values == std::array<float, 4>{1, 4, 9, 16}) return {};
  return configuration_error("{} gives wrong answers. Update its driver.", card.describe());
}

std::string describe_features(const Card& card) {
  const std::string matrices =
      card.matrices ? fmt::format("cooperative matrices of {}x{}x{}", card.matrices->m,
                                  card.matrices->n, card.matrices->k)
                    : "no cooperative matrices";
  return fmt::format(
      "{}: {}; subgroups of {}, {}, {} integer dot products, allocations of {:.0f} GiB.",
      card.describe(), card.driver_name, card.subgroup, matrices,
      card.has_integer_dots ? "quick" : "no quick",
      static_cast<double>(card.largest_allocation) / kGiB);
}

void examine_chosen(Findings& findings, const Card& card) {
  if (const Result<void> tried = try_card(card); !tried)
    return findings.problem(kTopic, tried.error().message);
  findings.fine(kTopic, describe_features(card));
  if (card.kind == Card::kDiscrete) return;
  findings.note(
      kTopic,
      "There is no discrete card, so only --device vulkan uses this one. If there should be, "
      "install mesa-vulkan-drivers, and let this user open /dev/dri/renderD* (the group "
      "`render`).");
}

}  // namespace
}  // namespace vulkan

void examine_vulkan(Findings& findings) {
  using namespace vulkan;
  // On a machine without a card, having no driver is as it should be.
  const Result<std::vector<Card>> listed = list_cards();
  if (!listed) return findings.note(kTopic, listed.error().message);
  const Result<std::vector<Card>> chosen = choose_cards(*listed);
  const bool has_card = std::ranges::count(*listed, Card::kDiscrete, &Card::kind) > 0;
  const bool was_told = environment_variable("RELIGHT_VULKAN_DEVICES") ||
                        environment_variable("RELIGHT_VULKAN_WITHOUT");
  if (!chosen && (has_card || was_told)) {
    findings.problem(kTopic, chosen.error().message);
  } else if (!chosen && listed->empty()) {
    findings.note(kTopic, chosen.error().message);
  }
  const std::vector<Card> taken = chosen ? *chosen : std::vector<Card>();
  for (const Card& card : *listed) {
    if (const auto found = std::ranges::find(taken, card.index, &Card::index);
        found != taken.end()) {
      examine_chosen(findings, *found);
    } else if (const Result<void> usable = card.check_usable(); !usable) {
      findings.note(kTopic, usable.error().message);
    } else {
      findings.note(kTopic, fmt::format("{} is used only if RELIGHT_VULKAN_DEVICES names it.",
                                        card.describe()));
    }
  }
}

}  // namespace relight::backend
