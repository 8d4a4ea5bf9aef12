#include "common/ipc/cpu_shares.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <string>

namespace relight::ipc {
namespace {

namespace fs = std::filesystem;

// With this many cores a worker gains little from their second threads, and the front needs them.
constexpr int kCoresEnoughWithoutSmt = 4;

int numa_node_of(const fs::path& cpu_folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(cpu_folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("node")) return std::stoi(name.substr(4));
  }
  return 0;
}

}  // namespace

std::vector<Cpu> describe_cpus(const std::vector<int>& ids, const fs::path& root) {
  std::vector<Cpu> cpus;
  std::set<std::string> cores;
  for (const int id : ids) {
    const fs::path folder = root / fmt::format("sys/devices/system/cpu/cpu{}", id);
    std::string siblings;
    std::ifstream(folder / "topology/thread_siblings_list") >> siblings;
    cpus.push_back({.id = id,
                    .numa_node = numa_node_of(folder),
                    .is_second_thread = !siblings.empty() && !cores.insert(siblings).second});
  }
  return cpus;
}

CpuShare share_cpus(std::vector<Cpu> cpus, int quota, int32_t worker, int32_t workers) {
  if (std::ranges::count(cpus, false, &Cpu::is_second_thread) / workers >= kCoresEnoughWithoutSmt) {
    std::erase_if(cpus, [](const Cpu& cpu) { return cpu.is_second_thread; });
  }
  const auto count = static_cast<int>(cpus.size());
  const int each = std::min(count, quota) / workers;
  if (each == 0) return {.cpus = {kAnyCpu}, .shared = true};
  // Under a quota the CPUs belong to other containers too, which would all pick the same ones.
  if (quota < count) return {.cpus = std::vector(each, kAnyCpu)};

  std::ranges::stable_sort(cpus, {}, &Cpu::numa_node);
  CpuShare share;
  for (int i = 0; i < each; ++i) share.cpus.push_back(cpus[worker * count / workers + i].id);
  return share;
}

}  // namespace relight::ipc
