#pragma once

#include <string>
#include <string_view>

namespace relight {

// Replaces each maximal ill-formed subsequence with U+FFFD, as Python and Rust do.
std::string to_valid_utf8(std::string_view bytes);

}  // namespace relight
