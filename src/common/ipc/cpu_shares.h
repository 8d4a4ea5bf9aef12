#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace relight::ipc {

inline constexpr int kAnyCpu = -1;

struct Cpu {
  int id = 0;
  int numa_node = 0;
  bool is_second_thread = false;  // Of a core whose first hardware thread is also listed.
};

// `root` stands for "/", so that tests can lay out /sys.
std::vector<Cpu> describe_cpus(const std::vector<int>& ids,
                               const std::filesystem::path& root = "/");

struct CpuShare {
  std::vector<int> cpus;  // One a thread.
  bool shared = false;    // Workers outnumber CPUs, so one that waits must not spin.
};

// One worker's part of the CPUs, of which `quota` may be busy at once. Parts are equal, since ranks
// move in step, and lie within a NUMA node if the nodes divide evenly among the workers.
CpuShare share_cpus(std::vector<Cpu> cpus, int quota, int32_t worker, int32_t workers);

}  // namespace relight::ipc
