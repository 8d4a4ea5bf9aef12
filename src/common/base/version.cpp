#include "common/base/version.h"

namespace relight {

std::string_view version() { return RELIGHT_VERSION; }

}  // namespace relight
