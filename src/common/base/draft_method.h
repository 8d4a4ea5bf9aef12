#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace relight {

// What guesses the tokens that the model then only has to check.
enum class DraftMethod : uint8_t {
  kNone,
  kNgram,   // The scheduler looks them up in the sequence.
  kModel,   // A smaller model, which reads only tokens.
  kMtp,     // A head inside the model's checkpoint, which reads its last hidden state.
  kEagle3,  // A head of its own, which reads the hidden states of several layers.
};

// In that order, as --speculative-config spells them.
inline constexpr std::array<std::string_view, 5> kDraftMethodNames = {
    "none", "ngram", "draft_model", "mtp", "eagle3"};

inline std::string_view name_of(DraftMethod method) {
  return kDraftMethodNames.at(static_cast<size_t>(method));
}

// Whether workers run a network to guess.
constexpr bool has_network(DraftMethod method) { return method > DraftMethod::kNgram; }
// Whether that network needs the model's hidden states, and so must be fed every position while
// the model computes it.
constexpr bool is_head(DraftMethod method) { return method > DraftMethod::kModel; }

// With from `least` to `most` sequences decoding, each gets so many guesses.
struct DraftsForBatch {
  int32_t least = 0;
  int32_t most = 0;
  int32_t guesses = 0;

  bool operator==(const DraftsForBatch&) const = default;
};

}  // namespace relight
