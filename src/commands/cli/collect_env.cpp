#include "commands/cli/collect_env.h"

#include <fmt/format.h>
#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "commands/cli/program_folder.h"
#include "common/base/files/file.h"
#include "common/base/machine.h"
#include "common/base/version.h"
#include "common/options/words.h"

namespace relight::cli {
namespace {

namespace fs = std::filesystem;
using Lines = std::vector<std::string>;

// The rest of the first line of a file that begins with `key`, without separators and quotes.
std::string field(const fs::path& file, std::string_view key) {
  const Result<std::string> text = read_file(file);
  if (!text) return "";
  for (std::string_view line : options::split(*text, '\n')) {
    if (!line.starts_with(key)) continue;
    line.remove_prefix(std::min(line.find_first_not_of(" \t:=\"", key.size()), line.size()));
    return std::string(line.substr(0, line.find('"')));
  }
  return "";
}

std::vector<fs::path> entries(const fs::path& folder) {
  std::error_code absent;
  std::vector<fs::path> paths(fs::directory_iterator(folder, absent), {});
  std::ranges::sort(paths);
  return paths;
}

Lines programs() {
  Lines names;
  for (const fs::path& path : entries(program_folder())) {
    if (path.filename().string().starts_with("relight")) names.push_back(path.filename());
  }
  return {program_folder(), fmt::format("{}", fmt::join(names, " "))};
}

Lines operating_system() {
  utsname kernel{};
  ::uname(&kernel);
  return {field("/etc/os-release", "PRETTY_NAME"),
          fmt::format("{} {} on {}, glibc {}", kernel.sysname, kernel.release, kernel.machine,
                      ::gnu_get_libc_version())};
}

Lines processor() {
  const std::string all = field("/proc/cpuinfo", "flags") + field("/proc/cpuinfo", "Features");
  std::vector<std::string_view> features = options::split(all, ' ');
  std::erase_if(features, [](std::string_view feature) {
    return std::ranges::none_of(
        std::array{"avx", "amx", "fma", "f16c", "asimd", "bf16", "i8mm", "sve"},
        [&](const char* prefix) { return feature.starts_with(prefix); });
  });
  return {field("/proc/cpuinfo", "model name"),
          fmt::format("{} usable of {} CPUs", usable_cpu_count(), ::sysconf(_SC_NPROCESSORS_ONLN)),
          fmt::format("{}", fmt::join(features, " "))};
}

Lines memory() {
  const MemoryLimits limits = memory_limits();
  return {fmt::format("{:.1f} GiB available of {:.1f} GiB", limits.available / 0x1p30,
                      limits.total / 0x1p30)};
}

Lines cards() {
  Lines lines = {field("/proc/driver/nvidia/version", "NVRM version")};
  for (const fs::path& card : entries("/proc/driver/nvidia/gpus"))
    lines.push_back(field(card / "information", "Model"));
  return lines;
}

// The report is meant to be pasted in public. A URL may hold a password before its @.
bool may_be_secret(std::string_view variable) {
  const std::string_view name = variable.substr(0, variable.find('='));
  return variable.find('@') != std::string_view::npos ||
         std::ranges::any_of(
             std::array{"KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL", "HEADERS"},
             [&](const char* word) { return name.find(word) != std::string_view::npos; });
}

Lines variables() {
  Lines lines;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const bool relevant =
        std::ranges::any_of(std::array{"RELIGHT_", "VLLM_", "HF_", "CUDA_", "NVIDIA_VISIBLE_",
                                       "NCCL_", "VK_", "OTEL_", "LD_"},
                            [&](const char* prefix) { return variable.starts_with(prefix); });
    if (!relevant) continue;
    lines.push_back(may_be_secret(variable)
                        ? fmt::format("{}=(hidden)", variable.substr(0, variable.find('=')))
                        : std::string(variable));
  }
  std::ranges::sort(lines);
  return lines;
}

void print(std::string_view title, Lines lines) {
  std::erase(lines, "");
  if (lines.empty()) lines.emplace_back("none");
  for (const std::string& line : lines) fmt::print("{:13}{}\n", std::exchange(title, ""), line);
}

}  // namespace

Result<int> run_collect_env(options::Arguments arguments) {
  const options::Syntax syntax{
      .usage = "relight collect-env",
      .summary = "Describes this build and this machine, with secrets hidden."};
  if (!TRY(options::parse_command_line(syntax, arguments))) return 0;
  print("Relight", {fmt::format("{} (compiler {})", version(), __VERSION__)});
  print("Programs", programs());
  print("System", operating_system());
  print("Processor", processor());
  print("Memory", memory());
  print("GPUs", cards());
  print("Environment", variables());
  return 0;
}

}  // namespace relight::cli
