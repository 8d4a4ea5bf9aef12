#pragma once

#include <string>
#include <string_view>

#include "common/base/result.h"

namespace relight::text {

// Rewrites what llguidance would refuse or get wrong in a grammar: each %json becomes rules of our
// own making, and each pattern with look-ahead an intersection. The work has no bound, so a grammar
// that is new goes through a trial first.
Result<std::string> lower_lark(std::string_view lark);

}  // namespace relight::text
