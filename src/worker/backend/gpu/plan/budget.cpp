#include "worker/backend/gpu/plan/budget.h"

#include <algorithm>
#include <bit>

namespace relight::backend::gpu {
namespace {

constexpr int64_t kSpareBytes = 4 * kMiB;  // For the tables of adapters that are loaded later.

double gib(int64_t bytes) { return static_cast<double>(bytes) / kGiB; }

}  // namespace

Result<int64_t> card_budget(CardMemory memory, double utilization, Allowances allowances) {
  const auto wanted = static_cast<int64_t>(memory.total * utilization);
  // This worker's context is part of what is wanted, and is no longer free.
  const int64_t available = std::min(memory.free + allowances.standby, memory.total);
  if (wanted > available) {
    return configuration_error(
        "--gpu-memory-utilization {} asks for {:.1f} GiB, but only {:.1f} of the GPU's {:.1f} GiB "
        "are free. Lower it, or stop the other programs on this GPU.",
        utilization, gib(wanted), gib(memory.free), gib(memory.total));
  }
  const int64_t overhead = allowances.worker + allowances.standby;
  if (wanted <= overhead) {
    return configuration_error(
        "--gpu-memory-utilization {} allows {:.1f} GiB, and the driver needs {:.1f} GiB for a "
        "worker and its standby. Raise it.",
        utilization, gib(wanted), gib(overhead));
  }
  return wanted - overhead;
}

int64_t arena_chunk_bytes(int64_t budget, int64_t granularity) {
  return round_up(std::max<int64_t>(std::bit_floor<uint64_t>(budget / 128), 1), granularity);
}

int64_t Budget::left_for_kv(int64_t weight_bytes) const {
  const int64_t left = bytes_ - buffers_ - kSpareBytes - std::max(weights_, chunked(weight_bytes));
  return std::max<int64_t>(left, 0) / chunk_bytes_ * chunk_bytes_;
}

Result<void> Budget::grow(int64_t& part, int64_t bytes, const char* what) {
  const int64_t total = weights_ + buffers_ + kv_ - part + bytes;
  if (bytes > part && total > bytes_) {
    return configuration_error(
        "With its {}, the model needs at least {:.2f} GiB of GPU memory, and the budget is {:.2f} "
        "GiB. Raise --gpu-memory-utilization or --tensor-parallel-size, use --quantization, or "
        "lower --max-num-batched-tokens or --kv-cache-memory-bytes.",
        what, gib(total), gib(bytes_));
  }
  part = std::max(part, bytes);
  return {};
}

}  // namespace relight::backend::gpu
