#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "front/text/grammars/schema/rules.h"
#include "front/text/grammars/schema/shape.h"

namespace relight::text::schema {

// Expressions for a terminal, any of which may match; none if there is no such number. What they
// match is within the bounds whether it is read exactly or as a double.
Result<std::vector<std::string>> spell_numbers(const Numbers& numbers, Rules& rules);

// The shortest text that reads as this value.
std::string spell_number(Numbers::Value value);

}  // namespace relight::text::schema
