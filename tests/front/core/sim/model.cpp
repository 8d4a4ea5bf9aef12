#include "tests/front/core/sim/model.h"

#include <algorithm>
#include <utility>

#include "common/base/numeric.h"
#include "tests/front/core/sim/fake_gallery.h"
#include "tests/front/core/sim/require.h"

namespace relight::core::sim {
namespace {

// In place of a column's window.
constexpr int32_t kNotTheModels = -1;

float digest(uint64_t bits) { return static_cast<float>(mix_bits(bits) >> 40); }

}  // namespace

Model::Model(const CacheShape& shape, protocol::AdapterId adapter, Kv kv, int32_t position,
             std::vector<KvSlot> state)
    : adapter_(adapter), kv_(kv), position_(position), state_(std::move(state)) {
  state_.resize(shape.state_blocks, {.checksum = 0});
  for (const CacheGroup& group : shape.groups) {
    windows_.insert(windows_.end(), group.columns, group.is_draft ? kNotTheModels : group.window);
  }
  so_far_.resize(windows_.size());
  for (int32_t column = 0; column < std::ssize(windows_) && windows_[column] == 0; ++column) {
    for (int32_t i = 0; i < position; ++i) so_far_[column] = read(so_far_[column], kv(column, i));
  }
}

Context Model::run(Token token, uint64_t seen) {
  overflowed_ |= token == kOverflowToken;
  const auto slot_of = [&](Context context) {
    const uint64_t value = mix_bits(mix_bits(context + token + seen) + adapter_);
    return KvSlot{value, value, overflowed_};
  };
  Context context = 0;
  for (KvSlot& block : state_) {
    context = read(context, block);
    block = slot_of(context);
    context = block.value;
  }
  for (int32_t column = 0; column < std::ssize(windows_); ++column) {
    if (windows_[column] == kNotTheModels) continue;
    const KvSlot& own = kv_(column, position_) = slot_of(context ^ so_far_[column]);
    if (windows_[column] == 0) {
      context = so_far_[column] = read(so_far_[column], own);
      continue;
    }
    for (int32_t i = std::max(position_ - windows_[column] + 1, 0); i <= position_; ++i) {
      context = read(context, kv_(column, i));
    }
  }
  ++position_;
  return context;
}

Context Model::read(Context context, const KvSlot& slot) {
  require(slot.checksum.has_value(), "a row reads KV that was never written");
  overflowed_ |= slot.overflowed;
  return mix_bits(context ^ slot.value);
}

ScoredToken sample(Context context, Token last, uint64_t seed, const TokenMask& mask) {
  const uint64_t bits = mix_bits(context + seed);
  auto token =
      static_cast<Token>(bits % 4 == 0 ? (bits >> 8) % kOrdinaryTokens : likely_successor(last));
  while (!mask.empty() && (mask[0] >> token & 1) == 0) token = (token + 1) % kOrdinaryTokens;
  return score(context, token);
}

ScoredToken score(Context context, Token next) {
  return {.token = next, .logprob = digest(context + next)};
}

std::vector<float> pool(Context context) { return {digest(context), digest(~context)}; }

TokenMask mask_at(int32_t position) { return {static_cast<uint32_t>(mix_bits(position)) | 1}; }

event::Output expected_output(const SequenceSpec& spec, const CacheShape& shape) {
  event::Output output{.id = spec.id, .finish = FinishReason::kLength};
  Context context = 0;
  const size_t columns = shape.columns();
  std::vector<KvSlot> memory(columns * spec.max_length);
  const auto kv = [&](int32_t column, int32_t position) -> KvSlot& {
    return memory[position * columns + column];
  };
  Model model(shape, spec.adapter, kv, 0, {});

  for (int32_t i = 0; i < spec.prompt_length; ++i) {
    if (i > 0 && spec.sampling.prompt_logprobs != kNoLogprobs) {
      output.prompt_scores.push_back(score(context, spec.tokens[i]));
    }
    context = model.run(spec.tokens[i], seen_at(spec, i));
  }
  if (spec.output == protocol::OutputKind::kEmbedding) {
    output.embedding = pool(context);
    return output;
  }

  Token last = spec.tokens.back();
  for (int32_t position = spec.prompt_length; position < spec.max_length; ++position) {
    const TokenMask mask = spec.needs_masks ? mask_at(position) : TokenMask();
    output.tokens.push_back(sample(context, last, spec.sampling.seed, mask));
    last = output.tokens.back().token;
    if (std::ranges::count(spec.sampling.stop_tokens, last) > 0) {
      output.finish = FinishReason::kStopToken;
      break;
    }
    context = model.run(last);
  }
  return output;
}

}  // namespace relight::core::sim
