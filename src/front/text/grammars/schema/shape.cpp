#include "front/text/grammars/schema/shape.h"

#include <algorithm>
#include <unordered_set>

namespace relight::text::schema {
namespace {

template <typename T>
void extend(std::vector<T>& items, const std::vector<T>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

void keep_if_listed(std::vector<std::string_view>& texts, const std::vector<std::string_view>& list,
                    bool listed) {
  const std::unordered_set<std::string_view> set(list.begin(), list.end());
  std::erase_if(texts, [&](std::string_view text) { return set.contains(text) != listed; });
}

void narrow(Numbers& numbers, const Numbers& other) {
  const auto take = [](Numbers::Bound& bound, const Numbers::Bound& offer, bool is_tighter) {
    if (is_tighter || (offer.value == bound.value && offer.excluded)) bound = offer;
  };
  take(numbers.low, other.low, other.low.value > numbers.low.value);
  take(numbers.high, other.high, other.high.value < numbers.high.value);
  extend(numbers.divisors, other.divisors);
}

void narrow(Strings& strings, const Strings& other) {
  if (strings.only && other.only) keep_if_listed(*strings.only, *other.only, true);
  if (!strings.only) strings.only = other.only;
  extend(strings.excluded, other.excluded);
  extend(strings.patterns, other.patterns);
  if (strings.only) keep_if_listed(*strings.only, strings.excluded, false);
}

void narrow(Shape& shape, const Shape& other) {
  shape.writable &= other.writable;
  shape.min_size = std::max(shape.min_size, other.min_size);
  shape.max_size = std::min(shape.max_size, other.max_size);
  narrow(shape.numbers, other.numbers);
  narrow(shape.strings, other.strings);
  extend(shape.items, other.items);
  shape.unique_items |= other.unique_items;
  extend(shape.members, other.members);
  extend(shape.required, other.required);
  extend(shape.key_rules, other.key_rules);
  extend(shape.key_names, other.key_names);
}

bool is_plainly_empty(const Shape& shape) {
  const auto& [low, high, divisors] = shape.numbers;
  const auto is_required_and_forbidden = [&](const Member& member) {
    return member.term.allows_nothing() && std::ranges::count(shape.required, member.name) > 0;
  };
  return shape.min_size > shape.max_size || low.value > high.value ||
         (low.value == high.value && (low.excluded || high.excluded)) ||
         (shape.strings.only && shape.strings.only->empty()) ||
         std::ranges::any_of(shape.members, is_required_and_forbidden);
}

}  // namespace

Term Term::nothing() {
  static const json::value never(false);
  return {&never};
}

bool Term::allows_all() const {
  if (schema->is_bool()) return schema->get_bool() != negated;
  return !negated && schema->is_object() && schema->get_object().empty();
}

Shapes every_value() {
  Shapes shapes;
  for (const Type type : {Type::kNull, Type::kFalse, Type::kTrue, Type::kNumber, Type::kString,
                          Type::kArray, Type::kObject}) {
    shapes.push_back({.type = type});
  }
  return shapes;
}

Shapes every_value_but(Type type) {
  Shapes shapes = every_value();
  std::erase_if(shapes, [&](const Shape& shape) { return shape.type == type; });
  return shapes;
}

Shapes with_other_types(Shape shape) {
  Shapes shapes = every_value_but(shape.type);
  shapes.push_back(std::move(shape));
  return shapes;
}

Shapes intersect(const Shapes& some, const Shapes& others) {
  Shapes both;
  for (const Shape& shape : some) {
    for (const Shape& other : others) {
      if (shape.type != other.type) continue;
      narrow(both.emplace_back(shape), other);
      if (is_plainly_empty(both.back())) both.pop_back();
    }
  }
  return both;
}

Terms terms_of_item(const Shape& array, size_t index) {
  Terms terms;
  for (const Items& items : array.items) {
    if (index >= items.first && index < items.end) terms.push_back(items.term);
  }
  return terms;
}

}  // namespace relight::text::schema
