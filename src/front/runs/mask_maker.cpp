#include "front/runs/mask_maker.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/base/machine.h"

namespace relight::engine {
namespace {

constexpr Duration kLongestWait = std::chrono::milliseconds(2);

}  // namespace

MaskMaker::MaskMaker(EventLoop& loop, Fleet& fleet)
    : loop_(loop), fleet_(fleet), threads_(std::clamp(usable_cpu_count(), 2, 8)) {}

void MaskMaker::request(core::SequenceId id, std::shared_ptr<Guide> guide, Token last) {
  if (awaited_++ == 0) deadline_ = std::chrono::steady_clock::now() + kLongestWait;
  threads_.post([this, id, last, round = round_, guide = std::move(guide)] {
    loop_.post([this, id, round, mask = guide->next(last)]() mutable {
      if (round == round_) --awaited_;
      if (!mask) return fleet_.fail(id, mask.error());
      fleet_.set_mask(id, *std::move(mask));
    });
  });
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
