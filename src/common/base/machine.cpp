#include "common/base/machine.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

namespace relight {
namespace {

namespace fs = std::filesystem;

// A cgroup file's first word as a limit. "max", -1 and a missing file all mean none.
std::optional<int64_t> read_number(const fs::path& file) {
  int64_t number = 0;
  if (std::ifstream(file) >> number && number >= 0) return number;
  return std::nullopt;
}

// The number after `key` in a file such as /proc/meminfo or memory.stat.
int64_t read_field(const fs::path& file, std::string_view key) {
  std::ifstream in(file);
  int64_t number = 0;
  for (std::string word; in >> word;) {
    if (word == key && in >> number) break;
  }
  return number;
}

// This process's cgroup for `controller`, version 1 or 2, and its ancestors: any may set a limit.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(in, id, ':') && std::getline(in, controllers, ':') && std::getline(in, path);) {
    fs::path folder = root / "sys/fs/cgroup";
    if (!controllers.empty()) {
      if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
      folder /= controller;
    }
    folders.push_back(folder);
    for (const fs::path& part : fs::path(path).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

}  // namespace

MemoryLimits memory_limits(const fs::path& root) {
  MemoryLimits limits{.total = read_field(root / "proc/meminfo", "MemTotal:") * 1024,
                      .available = read_field(root / "proc/meminfo", "MemAvailable:") * 1024};
  struct Files {
    const char *limit, *usage, *active_cache, *inactive_cache;
  };
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    for (const Files& files :
         {Files{"memory.max", "memory.current", "active_file", "inactive_file"},
          Files{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file",
                "total_inactive_file"}}) {
      const std::optional<int64_t> limit = read_number(folder / files.limit);
      if (!limit) continue;
      const int64_t used = read_number(folder / files.usage).value_or(0) -
                           read_field(folder / "memory.stat", files.active_cache) -
                           read_field(folder / "memory.stat", files.inactive_cache);
      limits.total = std::min(limits.total, *limit);
      limits.available = std::min(limits.available, *limit - std::clamp<int64_t>(used, 0, *limit));
    }
  }
  return limits;
}

int64_t oom_kill_count(const fs::path& root) {
  fs::path counts = root / "proc/vmstat";
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    for (const char* file : {"memory.events", "memory.oom_control"}) {
      if (std::ifstream(folder / file)) counts = folder / file;
    }
  }
  return read_field(counts, "oom_kill");
}

std::vector<int> allowed_cpus() {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  sched_getaffinity(0, sizeof mask, &mask);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

int usable_cpu_count(const fs::path& root) {
  auto count = static_cast<int64_t>(allowed_cpus().size());
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      quota = read_number(folder / "cpu.cfs_quota_us").value_or(0);
      period = read_number(folder / "cpu.cfs_period_us").value_or(0);
    }
    if (quota > 0 && period > 0) count = std::min(count, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(count, 1));
}

void raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace relight
