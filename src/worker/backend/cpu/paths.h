#pragma once

#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "worker/backend/cpu/kernels/kernels.h"

namespace relight::backend::cpu {

// The kernels for one instruction set.
struct Path {
  std::string_view name;   // As RELIGHT_CPU_ISA spells it.
  std::string_view title;  // For people.
  Kernels (*kernels)() = nullptr;
};

// Those that this CPU can run, the fastest first.
std::vector<Path> runnable_paths();

// The one that RELIGHT_CPU_ISA names, or else the fastest.
Result<Path> choose_path();

}  // namespace relight::backend::cpu
