#include "worker/backend/cpu/peaks.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "common/base/machine.h"
#include "common/base/numeric.h"
#include "worker/backend/cpu/paths.h"
#include "worker/backend/cpu/storage/memory.h"
#include "worker/backend/cpu/storage/packed_matrix.h"
#include "worker/backend/cpu/thread_pool.h"

namespace relight::backend {
namespace {

// The best rate at which the pool gets through `items`, each of which returns how much it did.
double best_rate(cpu::ThreadPool& pool, int64_t items, FunctionRef<int64_t(int64_t item)> work) {
  using Clock = std::chrono::steady_clock;
  constexpr int kRuns = 7;
  Progress progress{};
  double best = 0;
  for (int run = 0; run < kRuns; ++run) {
    std::atomic<int64_t> done = 0;
    const Clock::time_point began = Clock::now();
    pool.for_each(items, progress, [&](int64_t item, int /*thread*/) { done += work(item); });
    best = std::max(best, done / std::chrono::duration<double>(Clock::now() - began).count());
  }
  return best;
}

}  // namespace

Result<CpuPeaks> measure_cpu_peaks(const Placement& placement, DType dtype, Encoding encoding) {
  const cpu::Kernels kernels = TRY(cpu::choose_path()).kernels();
  cpu::ThreadPool pool(placement.cpus);

  const int64_t wanted = std::max<int64_t>(kGiB, 3 * ::sysconf(_SC_LEVEL3_CACHE_SIZE));
  const int64_t pieces = std::min(wanted, memory_limits().available / 2) / kMiB;
  cpu::Memory memory(wanted);
  std::byte* buffer = TRY(memory.allocate<std::byte>(pieces * kMiB));
  Progress progress{};
  pool.for_each(pieces, progress, [&](int64_t piece, int /*thread*/) {
    std::fill_n(buffer + piece * kMiB, kMiB, std::byte{1});
  });
  const auto read = [&](int64_t piece) {
    kernels.rows.read_memory(buffer + piece * kMiB, kMiB);
    return kMiB;
  };

  constexpr int64_t kRounds = 200'000;
  const cpu::Format format =
      cpu::weight_format(kernels, cpu::format_of({.encoding = encoding, .float_type = dtype}));
  const auto multiply = [&](int64_t /*item*/) {
    return kernels.matmul[static_cast<int>(format)].exercise(kRounds);
  };
  return CpuPeaks{.bytes_per_second = best_rate(pool, pieces, read),
                  .ops_per_second = best_rate(pool, int64_t{32} * pool.threads(), multiply)};
}

}  // namespace relight::backend
