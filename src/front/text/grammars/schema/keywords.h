#pragma once

#include <string_view>

#include "common/base/result.h"
#include "front/text/grammars/schema/shape.h"

namespace relight::text::schema {

// One keyword where it stands.
struct Keyword {
  std::string_view name;
  const json::value& value;
  const json::object& schema;
  bool negated = false;  // The values that are wanted are those that break it.

  Error must_be(std::string_view what) const {
    return invalid_request("", "'{}' must be {}", name, what);
  }
  // What a keyword that asks for nothing gives.
  Shapes idle() const { return negated ? Shapes() : every_value(); }
};

// For the keywords that need no other schema expanded: `type`, and those of a single type. Any
// keyword that JSON Schema does not define is an annotation.
Result<Shapes> shapes_of_keyword(const Keyword& keyword);

// Of null, a boolean, a number or a string.
Shapes shapes_of_scalar(const json::value& scalar, bool negated);

// The objects that have this member, or those that lack it.
Shape object_with(std::string_view name);
Shape object_without(std::string_view name);

}  // namespace relight::text::schema
