#include "common/base/result.h"

#include <cerrno>
#include <system_error>

namespace relight {

Error errno_error(std::string_view action) {
  const int code = errno;
  return make_error(code == ENOMEM ? ErrorKind::kOutOfMemory : ErrorKind::kSystem, "Cannot {}: {}.",
                    action, std::generic_category().message(code));
}

}  // namespace relight
