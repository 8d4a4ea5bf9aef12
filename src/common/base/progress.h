#pragma once

#include <atomic>
#include <cstdint>

namespace relight {

// A rank's signs of life, alone in a page of shared memory that its keeper reads. They change only
// when work completes, so a live thread cannot hide a stuck one.
struct Progress {
  std::atomic<uint64_t> host_work;    // Panels multiplied, bytes loaded, plans answered.
  std::atomic<uint64_t> device_work;  // Written by a GPU, layer by layer.
  std::atomic<uint64_t> collectives;  // Entered so far: the rank that stopped first has fewest.

  void advance() { host_work.fetch_add(1, std::memory_order_relaxed); }
};

}  // namespace relight
