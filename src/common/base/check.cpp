#include "common/base/check.h"

#include <cstdlib>

#include "common/base/logging/log.h"

namespace relight {

void check_failed(const char* condition, const char* file, int line) {
  log::error("Check failed at {}:{}: {}", file, line, condition);
  std::abort();
}

}  // namespace relight
