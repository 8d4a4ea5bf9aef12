#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace relight {

std::string to_base64(std::string_view bytes);

// The padding may be left out, as gRPC does.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace relight
