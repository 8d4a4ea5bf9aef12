#include "worker/backend/cpu/paths.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

namespace relight::backend::cpu {

// clang-format off
namespace portable { Kernels kernels(); }
namespace avx2 { Kernels kernels(); }
namespace avx512 { Kernels kernels(); }
namespace avx512_vnni { Kernels kernels(); }
namespace avx512_bf16 { Kernels kernels(); }
namespace neon { Kernels kernels(); }
namespace neon_bf16 { Kernels kernels(); }
// clang-format on

std::vector<Path> runnable_paths() {
  std::vector<Path> slowest_first = {{"portable", "portable", portable::kernels}};
  const auto add_if = [&](bool runnable, const Path& path) {
    if (runnable) slowest_first.push_back(path);
    return runnable;
  };
#ifdef __x86_64__
  // Every CPU with AVX2 and FMA also has F16C.
  add_if(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"),
         {"avx2", "AVX2", avx2::kernels});
  const bool has_avx512 =
      add_if(__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                 __builtin_cpu_supports("avx512vl"),
             {"avx512", "AVX-512", avx512::kernels});
  const bool has_vnni = add_if(has_avx512 && __builtin_cpu_supports("avx512vnni"),
                               {"avx512_vnni", "AVX-512 VNNI", avx512_vnni::kernels});
  const bool has_bf16 = add_if(has_vnni && __builtin_cpu_supports("avx512bf16"),
                               {"avx512_bf16", "AVX-512 BF16", avx512_bf16::kernels});
  // Intel's BF16 dot product has a quarter of the throughput of its 16-bit integer one.
  if (has_bf16 && __builtin_cpu_is("intel")) {
    std::swap(slowest_first.rbegin()[0], slowest_first.rbegin()[1]);
  }
#elif defined(__aarch64__)
  const bool has_dot =
      add_if((::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, {"neon", "NEON", neon::kernels});
  add_if(has_dot && (::getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0,
         {"neon_bf16", "NEON BF16", neon_bf16::kernels});
#endif
  return {slowest_first.rbegin(), slowest_first.rend()};
}

Result<Path> choose_path() {
  const std::vector<Path> paths = runnable_paths();
  const char* wanted = std::getenv("RELIGHT_CPU_ISA");
  if (wanted == nullptr || *wanted == '\0') return paths.front();
  const auto found = std::ranges::find(paths, std::string_view(wanted), &Path::name);
  if (found != paths.end()) return *found;
  std::string names;
  for (const Path& path : paths) names.append(names.empty() ? "" : ", ").append(path.name);
  return configuration_error(
      "RELIGHT_CPU_ISA is '{}', which this CPU cannot run. Unset it, or choose from: {}.", wanted,
      names);
}

}  // namespace relight::backend::cpu
