#pragma once

#include <cstdint>

namespace relight::core {

// What the tiers below the device are for. Their sizes are known only once the workers have loaded.
struct TierPolicy {
  bool swaps = false;          // What a preempted sequence gave up goes to host memory,
  bool keeps_evicted = false;  // and so does all else that is likely to be asked for.
  bool uses_disk = false;
};

struct TierStats {
  int64_t host_bytes = 0;
  int64_t host_bytes_used = 0;
  int64_t host_bytes_held = 0;  // By copies that are under way.
  int64_t disk_bytes = 0;
  int64_t disk_bytes_used = 0;

  // Totals since the start. Bytes are those of all ranks.
  uint64_t restored_tokens = 0;
  uint64_t prefix_queries = 0;  // Prompt tokens that the device lacked,
  uint64_t prefix_hits = 0;     // and those of them that came from below.
  uint64_t stored_bytes = 0;
  uint64_t loaded_bytes = 0;
  uint64_t written_bytes = 0;
  uint64_t read_bytes = 0;
  double store_seconds = 0;
  double load_seconds = 0;
  uint64_t dropped_stores = 0;  // Host memory was all taken by other copies.
  uint64_t failed_writes = 0;
  uint64_t failed_reads = 0;
  uint64_t disk_stalls = 0;
};

}  // namespace relight::core
