#include "front/runs/mask_maker.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/base/machine.h"

namespace relight::engine {
namespace {

constexpr Duration kLongestWait = std::chrono::milliseconds(2);
constexpr int kSpareMaskThreads = 2;

Result<TokenMask> next_mask(GuidedChoice& choice, Token last) {
  if (!choice.guide) choice.guide.emplace(choice.pattern->begin(std::exchange(choice.prompt, {})));
  for (const Token token : std::exchange(choice.earlier, {})) TRY(choice.guide->skip(token));
  const Time began = std::chrono::steady_clock::now();
  Result<TokenMask> mask = choice.guide->next(last);
  choice.last_mask_took = std::chrono::steady_clock::now() - began;
  return mask;
}

}  // namespace

MaskMaker::MaskMaker(EventLoop& loop, Fleet& fleet)
    : loop_(loop),
      fleet_(fleet),
      threads_(std::clamp(usable_cpu_count(), 2, 8), kSpareMaskThreads) {}

void MaskMaker::request(core::SequenceId id, const Tenant& tenant,
                        std::shared_ptr<GuidedChoice> choice, Token last) {
  const Duration expected = choice->last_mask_took;
  const uint64_t round = expected < kLongestWait ? round_ : 0;
  if (round != 0 && awaited_++ == 0) deadline_ = std::chrono::steady_clock::now() + kLongestWait;
  const auto make = [this, id, last, round, choice = std::move(choice)] {
    loop_.post([this, id, round, mask = next_mask(*choice, last)]() mutable {
      if (round == round_) --awaited_;
      if (!mask) return fleet_.fail(id, mask.error());
      fleet_.set_mask(id, *std::move(mask));
    });
  };
  threads_.post(make, {.tenant = tenant.id(), .weight = tenant.weight(), .size = expected.count()});
}

Duration MaskMaker::worth_waiting() {
  if (awaited_ == 0) return {};
  const Duration left = deadline_ - std::chrono::steady_clock::now();
  if (left > Duration::zero()) return left;
  ++round_;
  awaited_ = 0;
  return {};
}

}  // namespace relight::engine
