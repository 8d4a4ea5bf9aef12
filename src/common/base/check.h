#pragma once

namespace relight {

[[noreturn]] void check_failed(const char* condition, const char* file, int line);

}  // namespace relight

// Aborts on a broken invariant, in every build. Workers are replaceable and check freely. The front
// is not, so nothing that a client or a worker sends may be able to fail a check there.
#define RELIGHT_CHECK(condition) \
  ((condition) ? void() : ::relight::check_failed(#condition, __FILE__, __LINE__))
