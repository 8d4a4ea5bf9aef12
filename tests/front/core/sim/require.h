#pragma once

#include <stdexcept>

namespace relight::core::sim {

// Ends the simulation, and fails its test, if a promise is broken.
inline void require(bool kept, const char* broken_promise) {
  if (!kept) throw std::logic_error(broken_promise);
}

}  // namespace relight::core::sim
