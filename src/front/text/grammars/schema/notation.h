#pragma once

// A call's arguments are not always JSON. This spells the keys and strings of the other notations
// of parsers/formats.h, which a schema asks for in its "x-guidance".

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "front/text/grammars/markers.h"
#include "front/text/grammars/schema/keys.h"
#include "front/text/grammars/schema/rules.h"
#include "front/text/grammars/schema/strings.h"
#include "front/text/parsers/formats.h"
#include "front/text/parsers/parameter_types.h"

namespace relight::text::schema {

// The "x-guidance" that asks for a notation. JSON needs none.
std::optional<json::object> options_for(const Notation& notation, const Markers& markers);

// What stands around and between the members of an object, as atoms of a rule.
struct Layout {
  enum class KeyStyle : uint8_t { kQuoted, kBare, kTagged };

  std::string open = R"("{")";
  std::string comma = "COMMA";
  std::string close = R"("}")";
  std::string before_key;
  std::string after_key = "COLON";
  KeyStyle keys = KeyStyle::kQuoted;
  bool sorts_keys = false;
};

// Each spelling is a sequence of atoms for a rule. There is none of what a notation cannot hold.
class NotationSpeller {
 public:
  using Spellings = std::vector<std::string>;

  // `options` must outlive it.
  NotationSpeller(const json::value& options, StringSpeller& strings, Rules& rules);

  // Of the object at the root, if that differs from the others.
  const std::optional<Layout>& arguments() const { return arguments_; }
  const Layout& objects() const { return objects_; }
  // Whether strings are JSON's alone, and None, True and False are not allowed.
  bool has_json_values() const { return !is_literal_; }

  Result<Spellings> strings(const Shape& shape);
  std::optional<std::string> constant(std::string_view text) const;

  // With what stands before and after them.
  std::optional<std::string> key(const Layout& layout, std::string_view name) const;
  Result<Spellings> other_keys(const Layout& layout, const Shape& keys);

  // A tagged string that a parameter of this type reads back as itself, for a terminal.
  Result<std::optional<std::string>> tagged_text(Shape shape, const ParameterType& type);
  // A tagged value that is one of these expressions for a terminal, with its closing marker.
  std::string tagged_scalar(const Spellings& expressions);
  std::string after_tagged_value() const { return markers_.atoms(after_value_); }

 private:
  std::vector<std::string_view> not_in_key(const Layout& layout) const;

  StringSpeller& strings_;
  Rules& rules_;
  Markers markers_;
  std::string_view before_value_;
  std::string_view after_value_;
  std::string_view quote_;
  bool is_literal_ = false;
  std::optional<Layout> arguments_;
  Layout objects_;
};

}  // namespace relight::text::schema
