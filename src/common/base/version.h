#pragma once

#include <string_view>

namespace relight {

std::string_view version();

}  // namespace relight
