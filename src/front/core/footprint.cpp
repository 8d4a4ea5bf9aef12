#include "front/core/footprint.h"

#include <vector>

#include "common/base/numeric.h"

namespace relight::core {
namespace {

// The sequence itself, and its entries in the tables that find it.
constexpr int64_t kFixedBytes = sizeof(Sequence) + 512;
// A node and a bucket of the drafter's index, and a link to the n-gram's last occurrence.
constexpr int64_t kDrafterBytesPerToken = 56;

template <typename T>
int64_t heap_bytes(const std::vector<T>& values) {
  return static_cast<int64_t>(values.capacity() * sizeof(T));
}

int64_t parameter_bytes(const SequenceSpec& spec) {
  const SamplingParams& sampling = spec.sampling;
  int64_t bytes = std::ssize(spec.cache_salt) + heap_bytes(sampling.stop_tokens) +
                  heap_bytes(sampling.logit_bias) + heap_bytes(sampling.allowed_tokens) +
                  heap_bytes(sampling.bad_words) + heap_bytes(spec.views);
  for (const std::vector<Token>& word : sampling.bad_words) bytes += heap_bytes(word);
  return bytes;
}

}  // namespace

int64_t most_bytes(const ReplicaConfig& config, const SequenceSpec& spec, int32_t max_length) {
  const int64_t lines = ceil_div(max_length, config.block_size);
  const int64_t growing =
      (max_length * int64_t{sizeof(Token)}) + (lines * int64_t{sizeof(BlockHash)});
  const int64_t mask = spec.needs_masks ? ceil_div(config.vocabulary, 32) * int64_t{4} : 0;
  const int64_t guesses = config.speculation.max_draft_tokens;
  int64_t drafter = guesses > 0 ? max_length * kDrafterBytesPerToken : 0;
  if (has_network(config.speculation.method)) {
    drafter = guesses * (mask + 2 * int64_t{sizeof(Token) + sizeof(TokenMask)});
  }
  // A vector that grows may have room for twice what it holds.
  return kFixedBytes + parameter_bytes(spec) + mask + drafter + (2 * growing);
}

int64_t bytes_of(const Sequence& sequence) {
  int64_t guesses = heap_bytes(sequence.guesses.tokens) + heap_bytes(sequence.guesses.masks);
  for (const TokenMask& mask : sequence.guesses.masks) guesses += heap_bytes(mask);
  return kFixedBytes + guesses + parameter_bytes(sequence.spec) + heap_bytes(sequence.spec.tokens) +
         heap_bytes(sequence.hashes) + (sequence.mask ? heap_bytes(*sequence.mask) : 0);
}

}  // namespace relight::core
