#pragma once

#include <string>
#include <string_view>

namespace relight::edge {

// The model that a call names, in its body or else as "model=NAME" in its query; or empty. It only
// skips over the rest of the body, which is the front's to judge.
std::string model_named_by(std::string_view body, std::string_view query);

}  // namespace relight::edge
