#pragma once

// What the code that comes with Kimi K2.5's tokenizer does to tools before the template sees them.

#include <optional>
#include <string>
#include <string_view>

#include "common/base/json.h"

namespace relight::text {

// The template's variable for `declare_in_typescript`.
inline constexpr std::string_view kTypeScriptTools = "tools_ts_str";

// Of every object in `value`.
void sort_keys(json::value& value);

// `tools` have sorted keys. Nothing if a schema has no spelling in this notation, such as one with
// `oneOf`; the template then lists them all as JSON.
std::optional<std::string> declare_in_typescript(const json::array& tools);

}  // namespace relight::text
