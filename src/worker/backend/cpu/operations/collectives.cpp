#include "worker/backend/cpu/operations/collectives.h"

namespace relight::backend::cpu {
namespace {

// Values gathered from each rank at a time: few enough to be summed from the cache.
constexpr int64_t kPiece = int64_t{128} << 10;

}  // namespace

Result<void> Reducer::allocate() {
  const int32_t ranks = context_.config.tensor_ranks;
  if (ranks > 1) gathered_ = TRY(context_.memory.allocate<float>(ranks * kPiece));
  return {};
}

void Reducer::all_reduce(std::span<float> values) {
  const int32_t ranks = context_.config.tensor_ranks;
  if (ranks == 1) return;
  for (size_t first = 0; first < values.size(); first += kPiece) {
    const std::span piece = values.subspan(first, std::min<size_t>(kPiece, values.size() - first));
    communicator_->all_gather(std::as_bytes(piece),
                              std::as_writable_bytes(std::span(gathered_, ranks * piece.size())));
    const Rows of_rank(gathered_, std::ssize(piece));
    context_.for_ranges(std::ssize(piece), ranks, [&](int64_t begin, int64_t end, int /*thread*/) {
      std::copy(of_rank[0] + begin, of_rank[0] + end, &piece[begin]);
      for (int rank = 1; rank < ranks; ++rank) {
        context_.kernels.rows.add_scaled(&piece[begin], of_rank[rank] + begin, 1, end - begin);
      }
    });
  }
}

}  // namespace relight::backend::cpu
