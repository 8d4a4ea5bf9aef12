#pragma once

// How the cache's blocks are named, and moved between the device, host memory and disk. Each of the
// three is a pool of equal blocks on every rank, and the front decides what lies where.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace relight::protocol {

enum class Tier : uint8_t { kDevice, kHost, kDisk };

// Names the contents of some blocks.
struct CacheKey {
  uint64_t low = 0;
  uint64_t high = 0;

  auto operator<=>(const CacheKey&) const = default;

  struct Bucket {
    size_t operator()(const CacheKey& key) const { return key.low; }
  };
};

// Says what one block holds. It is kept beside the block, so that the next front can find it.
struct Label {
  Tier tier = Tier::kDevice;
  int32_t block = 0;
  int32_t size = 0;   // How many blocks have this key; 0 erases the label.
  int32_t index = 0;  // Among those.
  CacheKey key;
  uint64_t stamp = 0;  // Rises with use.

  auto operator<=>(const Label&) const = default;
};

// Only host memory meets the disk, so a slow disk never holds a block of the device.
enum class Route : uint8_t {
  kStore,  // From the device to host memory,
  kLoad,   // and back.
  kWrite,  // From host memory to disk,
  kRead,   // and back.
};

// Copies run beside the steps, in three lanes that each keep their order: stores with loads, writes
// with the disk's labels, and reads.
enum class Lane : uint8_t { kMemory, kWrites, kReads };
inline constexpr size_t kLanes = 3;

inline Lane lane_of(Route route) {
  if (route == Route::kWrite) return Lane::kWrites;
  return route == Route::kRead ? Lane::kReads : Lane::kMemory;
}

using CopyId = uint64_t;  // Rises from 1.

struct Copy {
  CopyId id = 0;
  Route route = Route::kStore;
  CacheKey key;
  std::vector<int32_t> from;  // With none, it only shows that its lane has got this far.
  std::vector<int32_t> to;

  bool operator==(const Copy&) const = default;
};

// The part of a step's plan that comes before its rows, in this order.
struct CacheOrders {
  std::vector<Label> labels;
  std::vector<Copy> copies;
  // The rows may overwrite what the memory lane's copies up to this one touch, so they wait.
  CopyId fence = 0;
  // The front has nothing to do but wait for copies, so the answer may take a moment longer.
  bool lingers = false;

  bool operator==(const CacheOrders&) const = default;
};

// The part of a step's result that tells of this step's copies, and of earlier ones.
struct CopyReport {
  std::vector<CopyId> ended;   // The latest of each lane. It is empty if there are no tiers.
  std::vector<CopyId> failed;  // Since the last report. Only the disk's copies can fail.
  double store_seconds = 0;    // Also since the last report.
  double load_seconds = 0;

  bool operator==(const CopyReport&) const = default;
};

struct TierConfig {
  // A digest of all that the front knows to change the cache's bits, or the meaning of its keys.
  uint64_t identity = 0;
  int64_t host_bytes = 0;    // For each rank.
  std::string folder;        // Empty if nothing goes to disk.
  int64_t folder_bytes = 0;  // For all files in it, whoever wrote them.
  int64_t disk_bytes = 0;    // For each rank.

  bool operator==(const TierConfig&) const = default;
};

// What lies below the device's pool, and what any of the three holds.
struct Inventory {
  int32_t host_blocks = 0;
  int32_t disk_blocks = 0;
  std::vector<Label> labels;  // By tier and block.

  bool operator==(const Inventory&) const = default;
};

}  // namespace relight::protocol
