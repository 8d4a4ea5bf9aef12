#pragma once

#include <string_view>
#include <vector>

#include "front/text/grammars/schema/expander.h"
#include "front/text/grammars/schema/strings.h"

namespace relight::text::schema {

struct DeclaredKey {
  std::string_view name;
  Terms terms;  // Of its value.
  bool required = false;
};

// Keys that are not declared, and whose values have the same rules.
struct OtherKeys {
  Shape names;
  Terms terms;
};

struct Keys {
  std::vector<DeclaredKey> declared;
  std::vector<OtherKeys> others;
};

// Applies patternProperties, additionalProperties and propertyNames to the keys of an object.
Result<Keys> sort_keys(const Shape& object, Expander& expander, StringSpeller& strings);

}  // namespace relight::text::schema
