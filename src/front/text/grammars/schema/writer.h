#pragma once

// Relight compiles schemas itself, since llguidance's compiler lets excluded bounds through, has
// dead ends, and refuses much that Pydantic and Zod generate.

#include <string>

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::text::schema {

// A Lark grammar whose sentences all satisfy `schema`, and whose every prefix can be finished.
// Whitespace and separators are as llguidance's "x-guidance" says, and notation.h adds to that.
Result<std::string> write_grammar(const json::value& schema);

}  // namespace relight::text::schema
