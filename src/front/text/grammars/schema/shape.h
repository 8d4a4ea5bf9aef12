#pragma once

// A schema's values as a union of shapes. A shape is of one type and has no alternatives left in
// it, but for those of its items and members, which stay schemas until they are asked for. That is
// what lets a schema be recursive.

#include <compare>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "common/base/json.h"

namespace relight::text::schema {

// The values that satisfy a part of the document, or those that do not.
struct Term {
  const json::value* schema = nullptr;
  bool negated = false;

  static Term nothing();

  bool allows_all() const;
  bool allows_nothing() const { return Term{schema, !negated}.allows_all(); }
  auto operator<=>(const Term&) const = default;
};
using Terms = std::vector<Term>;  // All of them hold.

enum class Type : uint8_t { kNull, kFalse, kTrue, kNumber, kString, kArray, kObject };

inline constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();

struct Numbers {
  using Value = long double;  // It holds every double and every 64-bit integer.
  struct Bound {
    Value value = 0;
    bool excluded = false;
  };

  Bound low{-std::numeric_limits<Value>::infinity()};
  Bound high{std::numeric_limits<Value>::infinity()};
  std::vector<Value> divisors;
};

struct Strings {
  struct Pattern {
    std::string_view source;
    bool negated = false;
  };

  std::optional<std::vector<std::string_view>> only;
  std::vector<std::string_view> excluded;
  std::vector<Pattern> patterns;
};

struct Items {
  size_t first = 0;
  size_t end = kUnlimited;
  Term term;
};

struct Member {
  std::string_view name;
  Term term;
};

struct Shape {
  Type type = Type::kNull;
  // False where a grammar cannot tell the valid values from the rest, as with the numbers that are
  // no multiple of 3. None is ever written, but some may exist.
  bool writable = true;
  size_t min_size = 0;  // In characters, items or members.
  size_t max_size = kUnlimited;

  Numbers numbers;
  Strings strings;

  std::vector<Items> items;
  bool unique_items = false;

  std::vector<Member> members;  // A name may come more than once.
  std::vector<std::string_view> required;
  // The schemas whose patternProperties and additionalProperties apply.
  std::vector<const json::object*> key_rules;
  Terms key_names;
};
using Shapes = std::vector<Shape>;  // Any of them holds.

Shapes every_value();
Shapes every_value_but(Type type);
// The values of this shape, and all those of other types.
Shapes with_other_types(Shape shape);

// Leaves out the shapes that plainly have no value.
Shapes intersect(const Shapes& some, const Shapes& others);

Terms terms_of_item(const Shape& array, size_t index);

}  // namespace relight::text::schema
