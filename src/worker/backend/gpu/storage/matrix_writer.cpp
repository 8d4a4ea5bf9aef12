#include "worker/backend/gpu/storage/matrix_writer.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "common/base/machine.h"
#include "worker/backend/gpu/plan/packing.h"

namespace relight::backend::gpu {
namespace {

constexpr int64_t kStagingBytes = 64 * kMiB;
constexpr int64_t kBytesWorthAThread = kMiB / 4;
constexpr int kMaxPackingThreads = 16;

void pack_in_parallel(const MatrixSource& source, Packing packing, int64_t first, int64_t count,
                      std::byte* values, MatrixTail& tail) {
  static const int64_t max_threads = std::min(usable_cpu_count(), kMaxPackingThreads);
  const int64_t row_bytes = packed_layout(source.layout(), packing).row_bytes;
  const int64_t share =
      round_up(std::max(ceil_div(count, max_threads), ceil_div(kBytesWorthAThread, row_bytes)),
               packing.rows_together());
  const auto pack = [&](int64_t done) {
    pack_rows(source, packing, first + done, std::min(share, count - done),
              values + done * row_bytes, tail);
  };
  std::vector<std::jthread> helpers;
  for (int64_t done = share; done < count; done += share) helpers.emplace_back(pack, done);
  pack(0);
}

}  // namespace

Result<void> MatrixWriter::write(const MatrixSource& source, std::byte* start) {
  const MatrixLayout& layout = source.layout();
  const Packing packing = context_->traits.packing;
  const PackedLayout packed = packed_layout(layout, packing);
  const int64_t piece = round_up(std::min(layout.rows, ceil_div(kStagingBytes, packed.row_bytes)),
                                 packing.rows_together());
  TRY(staging_.reserve(context_->memory, piece * packed.row_bytes));
  MatrixTail tail = start_tail(layout, packing);
  for (int64_t first = 0; first < layout.rows; first += piece) {
    const int64_t count = std::min(piece, layout.rows - first);
    pack_in_parallel(source, packing, first, count, staging_.data(), tail);
    context_->queue.copy(start + first * packed.row_bytes, staging_.on_device(),
                         round_up(count, packing.rows_together()) * packed.row_bytes);
    TRY(context_->queue.finish());
    context_->services.progress.advance();
  }
  return context_->queue.write_now(start + packed.scales, tail.data(), tail.size());
}

}  // namespace relight::backend::gpu
