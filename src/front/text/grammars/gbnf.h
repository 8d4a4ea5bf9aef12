#pragma once

// GBNF, the notation of llama.cpp and XGrammar.

#include <string>
#include <string_view>

#include "common/base/result.h"

namespace relight::text {

// Whether its first rule is defined with "::=".
bool is_gbnf(std::string_view grammar);

// GBNF has no lexer and llguidance needs one, so whatever does not recurse becomes a terminal.
Result<std::string> gbnf_to_lark(std::string_view grammar);

}  // namespace relight::text
