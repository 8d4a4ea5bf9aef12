#include "worker/backend/gpu/cuda/storage/matrix_writer.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "common/base/machine.h"
#include "worker/backend/gpu/cuda/plan/packing.h"

namespace relight::backend::cuda {
namespace {

constexpr int64_t kStagingBytes = 64 * kMiB;
constexpr int64_t kBytesWorthAThread = kMiB / 4;
constexpr int kMaxPackingThreads = 16;

void pack_in_parallel(const MatrixSource& source, DType type, int64_t first, int64_t count,
                      std::byte* values, MatrixTail& tail) {
  static const int64_t max_threads = std::min(usable_cpu_count(), kMaxPackingThreads);
  const int64_t row_bytes = packed_layout(source.layout()).row_bytes;
  const int64_t share =
      std::max(ceil_div(count, max_threads), ceil_div(kBytesWorthAThread, row_bytes));
  const auto pack = [&](int64_t done) {
    pack_rows(source, type, first + done, std::min(share, count - done), values + done * row_bytes,
              tail);
  };
  std::vector<std::jthread> helpers;
  for (int64_t done = share; done < count; done += share) helpers.emplace_back(pack, done);
  pack(0);
}

}  // namespace

Result<void> MatrixWriter::write(const MatrixSource& source, std::byte* start) {
  const MatrixLayout& layout = source.layout();
  const PackedLayout packed = packed_layout(layout);
  const int64_t piece = std::min(layout.rows, ceil_div(kStagingBytes, packed.row_bytes));
  TRY(staging_.reserve(piece * packed.row_bytes));
  MatrixTail tail = start_tail(layout);
  for (int64_t first = 0; first < layout.rows; first += piece) {
    const int64_t count = std::min(piece, layout.rows - first);
    pack_in_parallel(source, context_->config.dtype, first, count, staging_.data(), tail);
    TRY(context_->stream.copy_now(start + first * packed.row_bytes, staging_.data(),
                                  count * packed.row_bytes));
    context_->services.progress.advance();
  }
  return context_->stream.copy_now(start + packed.scales, tail.data(), tail.size());
}

}  // namespace relight::backend::cuda
