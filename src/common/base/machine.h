#pragma once

// What this process may use of the machine: the container's share, not the host's total.

#include <cstdint>
#include <filesystem>
#include <vector>

namespace relight {

struct MemoryLimits {
  int64_t total = 0;      // The smaller of the machine's memory and the cgroup's limit.
  int64_t available = 0;  // What of it could be taken now, counting reclaimable file cache.
};

// `root` stands for "/", so that tests can lay out /proc and /sys.
MemoryLimits memory_limits(const std::filesystem::path& root = "/");

// How many processes the OOM killer has ended in this cgroup, or else on the whole machine.
int64_t oom_kill_count(const std::filesystem::path& root = "/");

// The CPUs in the affinity mask.
std::vector<int> allowed_cpus();

// How many threads can run without being throttled: the affinity mask, cut to the cgroup's quota.
int usable_cpu_count(const std::filesystem::path& root = "/");

// To the hard limit.
void raise_descriptor_limit();

}  // namespace relight
