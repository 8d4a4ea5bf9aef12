#pragma once

#include <string>
#include <string_view>

namespace relight::text {

// One short clause for a client, from an error of llguidance's. A line and column are kept only
// if the client `wrote_lark` itself.
std::string plain_reason(std::string_view error, bool wrote_lark);

}  // namespace relight::text
