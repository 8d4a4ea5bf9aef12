#pragma once

// Every constraint becomes a grammar in llguidance's dialect of Lark. An error from this folder is
// a clause, which the compiler puts in a sentence about the field at fault.

#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/base/result.h"
#include "front/text/constraint.h"

namespace relight::text {

// A space, or a line break and an indent. Left unbounded, whitespace is where a model hides from a
// schema until its tokens run out.
inline constexpr std::string_view kJsonWhitespace = R"(\x20|\n\x20{0,32}|\n\t{1,8})";

Result<std::string> to_lark(const Constraint& constraint);

// What `constraint` allows between JSON's tokens, as a pattern. Empty allows nothing.
std::string_view json_whitespace(const Constraint& constraint);

// Each of these gives one atom of a rule.
std::string lark_literal(std::string_view text);
Result<std::string> lark_regex(std::string_view pattern);
Result<std::string> lark_schema(json::value schema, std::string_view whitespace);

}  // namespace relight::text
