#pragma once

// The many spellings of structured output. A request may use one.

#include <optional>

#include "front/api/reading/fields.h"
#include "front/text/constraint.h"

namespace relight::api {

// structured_outputs, response_format and the old guided_* fields.
void read_constraint(Fields& body, std::optional<text::Constraint>& constraint);

// The flat format of Responses and Messages: {"type": "json_schema", "schema": ...}.
void read_flat_format(Fields& format, std::optional<text::Constraint>& constraint);

}  // namespace relight::api
