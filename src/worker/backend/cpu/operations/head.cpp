#include "worker/backend/cpu/operations/head.h"

#include <cstring>

#include "common/base/check.h"

namespace relight::backend::cpu {

Result<void> OutputHead::allocate() {
  // By this many rows the head's arithmetic costs more than reading it again.
  constexpr int64_t kMostRows = 64;
  const BackendConfig& config = context_.config;
  if (config.stage != config.stages - 1) return {};
  Memory& memory = context_.memory;
  most_rows_ = std::min<int64_t>(kMostRows, config.max_rows);
  const int64_t shard_size = ceil_div(config.vocabulary, config.tensor_ranks);
  const int64_t all_size = shard_size * config.tensor_ranks;
  shard_ = logits_ = Rows(TRY(memory.allocate<float>(most_rows_ * all_size)), all_size);
  if (config.tensor_ranks > 1) {
    shard_ = Rows(TRY(memory.allocate<float>(most_rows_ * shard_size)), shard_size);
    all_shards_ = TRY(memory.allocate<float>(most_rows_ * all_size));
  }
  for (int thread = 0; thread < context_.pool.threads(); ++thread) {
    samplers_.push_back(TRY(Sampler::create(context_)));
  }
  return {};
}

std::vector<Drawn> OutputHead::sample(Activations hidden, const Head& head,
                                      std::span<const Draw> draws) {
  const bool samples = context_.config.tensor_rank == 0;
  std::vector<Drawn> drawn(samples ? draws.size() : 0);
  for (int64_t first = 0; first < std::ssize(draws); first += most_rows_) {
    const int64_t tokens = packed(*head.weight).matrix().outputs();
    RELIGHT_CHECK(tokens <= shard_.stride);
    const int64_t rows = std::min(most_rows_, std::ssize(draws) - first);
    picks_.clear();
    for (const Draw& draw : draws.subspan(first, rows)) picks_.push_back(draw.row);
    linear_.apply(shard_, Rows(hidden, picks_.data()), rows, *head.weight);
    for (int64_t row = 0; row < rows; ++row) {
      std::memset(shard_[row] + tokens, Head::kMissingByte,
                  (shard_.stride - tokens) * sizeof(float));
    }
    gather_logits(rows);
    if (!samples) continue;
    context_.for_each(rows, [&](int64_t row, int thread) {
      if (head.scale != 1 || head.softcap != 0) {
        context_.kernels.rows.scale_and_cap(logits_[row], logits_[row], head.scale, head.softcap,
                                            context_.config.vocabulary);
      }
      drawn[first + row] = samplers_[thread].draw(logits_[row], draws[first + row]);
    });
  }
  return drawn;
}

void OutputHead::gather_logits(int64_t rows) {
  const int32_t ranks = context_.config.tensor_ranks;
  if (ranks == 1) return;
  const std::span mine(shard_.data, rows * shard_.stride);
  communicator_->all_gather(std::as_bytes(mine),
                            std::as_writable_bytes(std::span(all_shards_, ranks * mine.size())));
  if (context_.config.tensor_rank != 0) return;
  const Rows shards(all_shards_, shard_.stride);
  context_.for_rows(rows, logits_.stride, [&](int64_t row) {
    for (int rank = 0; rank < ranks; ++rank) {
      std::copy_n(shards[rank * rows + row], shards.stride, logits_[row] + rank * shards.stride);
    }
  });
}

}  // namespace relight::backend::cpu
