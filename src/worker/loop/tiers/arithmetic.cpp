#include "worker/loop/tiers/arithmetic.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "common/base/files/held_file.h"
#include "common/base/numeric.h"
#include "worker/backend/fixed_blocks.h"

namespace relight::worker {
namespace {

// More than one of attention's tiles.
constexpr int32_t kMeasuredTokens = 160;

int32_t tokens_that_fit(const CacheShape& shape, const Limits& limits) {
  const int32_t lines = (limits.blocks - 2 * shape.state_blocks) / std::max(shape.columns(), 1);
  const int64_t room = shape.columns() == 0 ? kMeasuredTokens : int64_t{lines} * limits.block_size;
  return static_cast<int32_t>(std::min<int64_t>({kMeasuredTokens, limits.max_model_len, room}));
}

}  // namespace

Result<uint64_t> measure_arithmetic(backend::StepRunner& steps, backend::CacheStorage& caches,
                                    models::Model& model, const Limits& limits) {
  const int32_t length = tokens_that_fit(caches.shape(), limits);
  backend::FixedBlocks blocks(caches.shape(), 1, ceil_div(length, limits.block_size));
  std::string bytes(caches.bytes_per_block(), '\0');
  const auto copy_of = [&](int32_t block) {
    return std::vector<backend::BlockCopy>{{block, reinterpret_cast<std::byte*>(bytes.data())}};
  };
  // No step writes a block's padding.
  for (int32_t block = 0; block < blocks.count(); ++block) TRY(caches.copy_in(copy_of(block)));

  std::vector<Token> tokens(length);
  for (int32_t i = 0; i < length; ++i) {
    tokens[i] = static_cast<Token>(mix_bits(i) % limits.vocabulary);
  }
  backend::SequenceSpan span;
  for (int32_t first = 0; first < length; first += span.count) {
    span = {.count = std::min(length - first, limits.step_tokens), .first_position = first};
    blocks.assign(span);
    TRY(steps.prepare({.tokens = std::span(tokens).subspan(first, span.count),
                       .sequences = {&span, 1},
                       .allow_graphs = false}));
    steps.run([&] { model.forward(); });
    TRY(steps.collect());
  }

  std::vector<int32_t> written(span.blocks.begin(), span.blocks.end());
  for (const StateSave& save : span.saves) {
    written.insert(written.end(), save.blocks.begin(), save.blocks.end());
  }
  uint64_t digest = 0;
  for (const int32_t block : written) {
    TRY(caches.copy_out(copy_of(block)));
    digest = digest_bytes(bytes, digest);
  }
  return digest;
}

}  // namespace relight::worker
