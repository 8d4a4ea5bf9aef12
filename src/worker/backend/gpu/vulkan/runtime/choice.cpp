#include "worker/backend/gpu/vulkan/runtime/choice.h"

#include <algorithm>
#include <sstream>
#include <string>

#include "common/base/environment.h"

namespace relight::backend::vulkan {
namespace {

std::vector<std::string> listed_in(const std::string& variable) {
  std::istringstream text(environment_variable(variable).value_or(""));
  std::vector<std::string> words;
  for (std::string word; std::getline(text >> std::ws, word, ',');) words.push_back(word);
  return words;
}

Result<std::vector<Card>> named_cards(const std::vector<Card>& listed) {
  std::vector<Card> cards;
  for (const std::string& word : listed_in("RELIGHT_VULKAN_DEVICES")) {
    const auto found = std::ranges::find(
        listed, word, [](const Card& card) { return std::to_string(card.index); });
    if (found == listed.end()) {
      return configuration_error(
          "RELIGHT_VULKAN_DEVICES names '{}', and Vulkan's devices are numbered 0 to {}. `relight "
          "doctor` lists them.",
          word, listed.size() - 1);
    }
    TRY(found->check_usable());
    cards.push_back(*found);
  }
  return cards;
}

// A card that cannot be used is not passed over for a lesser kind, which would only seem slow.
Result<std::vector<Card>> best_cards(const std::vector<Card>& listed) {
  const Card& best = *std::ranges::min_element(listed, {}, &Card::kind);
  std::vector<Card> cards;
  for (const Card& card : listed) {
    // Two drivers may list one card.
    if (card.kind == best.kind && card.lacks.empty() &&
        std::ranges::count(cards, card.uuid, &Card::uuid) == 0) {
      cards.push_back(card);
    }
  }
  if (cards.empty()) TRY(best.check_usable());
  return cards;
}

}  // namespace

Result<std::vector<Card>> choose_cards(const std::vector<Card>& listed) {
  if (listed.empty()) {
    return configuration_error(
        "Vulkan shows no device. Check that mesa-vulkan-drivers is installed and that this user "
        "may "
        "open /dev/dri/renderD* (the group `render`), or use --device cpu.");
  }
  std::vector<Card> cards = TRY(named_cards(listed));
  if (cards.empty()) cards = TRY(best_cards(listed));
  for (const std::string& feature : listed_in("RELIGHT_VULKAN_WITHOUT")) {
    if (feature != "matrices" && feature != "dots") {
      return configuration_error("RELIGHT_VULKAN_WITHOUT may name matrices and dots, not '{}'.",
                                 feature);
    }
    for (Card& card : cards) {
      if (feature == "matrices") card.matrices.reset();
      if (feature == "dots") card.has_integer_dots = false;
    }
  }
  return cards;
}

Result<Card> card_of_worker(const std::vector<Card>& chosen, int32_t index, int32_t workers) {
  if (chosen.front().kind == Card::kSoftware) return chosen.front();
  if (std::max(workers, index + 1) > std::ssize(chosen)) {
    return configuration_error(
        "Each worker needs a GPU of its own, and this host has {} for {}. Lower the parallel "
        "sizes, "
        "or check RELIGHT_VULKAN_DEVICES.",
        chosen.size(), workers);
  }
  return chosen[index];
}

}  // namespace relight::backend::vulkan
