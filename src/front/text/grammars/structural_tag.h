#pragma once

// XGrammar's structural tags: free text in which certain strings open a constrained span.

#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::text {

// `tag` has a "format", or the older "structures" and "triggers".
Result<std::string> structural_tag_to_lark(const json::value& tag, std::string_view whitespace);

}  // namespace relight::text
