#include "front/text/grammars/schema/keys.h"

#include <algorithm>
#include <span>

#include "common/base/function_ref.h"
#include "front/text/json_fields.h"

namespace relight::text::schema {
namespace {

const json::object& patterns_of(const json::object& rule) {
  static const json::object none;
  return rule.contains("patternProperties") ? rule.at("patternProperties").get_object() : none;
}

class KeySorter {
 public:
  KeySorter(const Shape& object, StringSpeller& strings) : object_(object), strings_(strings) {
    for (const json::object* rule : object.key_rules) {
      for (const auto& entry : patterns_of(*rule)) patterns_.push_back(entry.key());
    }
  }

  // `names` are the strings that may be keys.
  Result<Keys> sort(const Shapes& names) && {
    for (const auto& [name, term] : object_.members) declare(name).terms.push_back(term);
    for (const std::string_view name : object_.required) declare(name).required = true;
    for (const Shape& shape : names) {
      if (!shape.strings.only) continue;
      for (const std::string_view name : *shape.strings.only) declare(name);
    }
    for (DeclaredKey& key : keys_.declared) {
      if (!TRY(is_among(key.name, names))) key.terms.push_back(Term::nothing());
      const auto matches = [&](std::string_view pattern) {
        return strings_.matches(key.name, pattern);
      };
      TRY(add_terms(key.terms, &key.name, matches));
    }
    for (Shape shape : names) {
      if (shape.strings.only) continue;
      for (const DeclaredKey& key : keys_.declared) shape.strings.excluded.push_back(key.name);
      TRY(divide(shape, patterns_));
    }
    return std::move(keys_);
  }

 private:
  DeclaredKey& declare(std::string_view name) {
    const auto [entry, is_new] = places_.try_emplace(name, keys_.declared.size());
    if (is_new) keys_.declared.push_back({.name = name});
    return keys_.declared[entry->second];
  }

  Result<bool> is_among(std::string_view name, const Shapes& names) {
    for (const Shape& shape : names) {
      if (shape.strings.only && std::ranges::count(*shape.strings.only, name) == 0) continue;
      if (TRY(strings_.fits(name, shape))) return true;
    }
    return false;
  }

  // `name` is null for keys that are not declared.
  Result<void> add_terms(Terms& terms, const std::string_view* name,
                         FunctionRef<Result<bool>(std::string_view pattern)> matches) const {
    for (const json::object* rule : object_.key_rules) {
      bool is_additional = name == nullptr || field(field(*rule, "properties"), *name).is_null();
      for (const auto& entry : patterns_of(*rule)) {
        if (!TRY(matches(entry.key()))) continue;
        terms.push_back({&entry.value()});
        is_additional = false;
      }
      const json::value* additional = rule->if_contains("additionalProperties");
      if (is_additional && additional != nullptr) terms.push_back({additional});
    }
    return {};
  }

  // Splits `keys` into those that match each of the remaining patterns and those that do not.
  Result<void> divide(Shape& keys, std::span<const std::string_view> remaining) {
    if (!TRY(strings_.spell(keys))) return {};
    std::vector<Strings::Pattern>& decided = keys.strings.patterns;
    if (remaining.empty()) {
      const auto matches = [&](std::string_view pattern) -> Result<bool> {
        return !std::ranges::find(decided, pattern, &Strings::Pattern::source)->negated;
      };
      Terms terms;
      TRY(add_terms(terms, nullptr, matches));
      if (std::ranges::none_of(terms, &Term::allows_nothing)) {
        keys_.others.push_back({keys, std::move(terms)});
      }
      return {};
    }
    for (const bool negated : {false, true}) {
      decided.push_back({remaining[0], negated});
      TRY(divide(keys, remaining.subspan(1)));
      decided.pop_back();
    }
    return {};
  }

  const Shape& object_;
  StringSpeller& strings_;
  std::vector<std::string_view> patterns_;
  std::map<std::string_view, size_t> places_;
  Keys keys_;
};

}  // namespace

Result<Keys> sort_keys(const Shape& object, Expander& expander, StringSpeller& strings) {
  Shapes names = TRY(expander.expand(object.key_names));
  std::erase_if(names,
                [](const Shape& shape) { return shape.type != Type::kString || !shape.writable; });
  return KeySorter(object, strings).sort(names);
}

}  // namespace relight::text::schema
