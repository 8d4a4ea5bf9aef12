#include "tests/front/core/sim/fake_draft.h"

#include <algorithm>
#include <utility>

#include "common/base/numeric.h"
#include "tests/front/core/sim/require.h"

namespace relight::core::sim {

FakeDraft::FakeDraft(DraftMethod method, protocol::AdapterId adapter, std::vector<Token> tokens,
                     Cache cache)
    : shift_(is_head(method) ? 1 : 0),
      adapter_(adapter),
      tokens_(std::move(tokens)),
      cache_(cache) {}

std::vector<Token> FakeDraft::run(const protocol::Row& row, bool feeds_head, bool has_sampled,
                                  std::vector<int32_t>& passes) {
  if (feeds_head) write(row.first, row.first + row.count);
  const protocol::DraftOrder& order = row.drafting;
  std::vector<Token> proposals;
  if (!has_sampled || order == protocol::DraftOrder()) return proposals;

  const auto length = static_cast<int32_t>(tokens_.size());
  int32_t first = feeds_head ? length - 2 : std::min(order.first, length - 1);
  int32_t end = feeds_head ? length - 1 : std::min(first + order.count, length);
  read_before(first);
  for (size_t pass = 0;; ++pass, first = end++) {
    write(first, end);
    passes.resize(std::max(passes.size(), pass + 1));
    passes[pass] += end - first;
    if (end + shift_ < std::ssize(tokens_) || order.proposals == 0) break;
    proposals.push_back(likely_successor(tokens_.back()));
    tokens_.push_back(proposals.back());
    if (std::ssize(proposals) == order.proposals) break;
  }
  return proposals;
}

uint64_t FakeDraft::value_at(int32_t position) const {
  uint64_t value = shift_ > 0 ? adapter_ : 0;
  for (int32_t i = 0; i <= position + shift_; ++i) {
    value = mix_bits(value + (i < std::ssize(tokens_) ? tokens_[i] : kVocabulary));
  }
  return value;
}

void FakeDraft::write(int32_t first, int32_t end) {
  for (int32_t position = first; position < end; ++position) {
    const uint64_t value = value_at(position);
    cache_(position).slot = {value, value};
  }
}

void FakeDraft::read_before(int32_t end) const {
  for (int32_t position = 0; position < end; ++position) {
    const auto [slot, is_condemned] = cache_(position);
    if (is_condemned) return;
    require(slot.value == value_at(position), "a draft reads KV that is not its sequence's");
  }
}

}  // namespace relight::core::sim
