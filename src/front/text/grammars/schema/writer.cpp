#include "front/text/grammars/schema/writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "common/base/text.h"
#include "front/text/grammars/lark.h"
#include "front/text/grammars/schema/expander.h"
#include "front/text/grammars/schema/keys.h"
#include "front/text/grammars/schema/notation.h"
#include "front/text/grammars/schema/numbers.h"
#include "front/text/grammars/schema/rules.h"
#include "front/text/grammars/schema/strings.h"
#include "front/text/json_fields.h"

namespace relight::text::schema {
namespace {

using Id = Rules::Id;

constexpr size_t kMostUniqueValues = 64;  // The bits of a rule's parameter in llguidance.

// From `least` to `most` of a rule, with commas between; one at the least.
std::string list_of(Id rule, size_t least, size_t most, std::string_view comma = "COMMA") {
  std::string item = Rules::name(rule);
  if (most == 1) return item;
  return fmt::format("{0} ({1} {0}){{{2},{3}}}", item, comma, std::max<size_t>(least, 1) - 1,
                     most == kUnlimited ? "" : std::to_string(most - 1));
}

size_t minus(size_t size, size_t taken) {
  return size == kUnlimited ? size : size - std::min(size, taken);
}

// As JSON spells null or a boolean, and perhaps as Python does.
std::string spell_word(Type type, bool or_python) {
  constexpr std::string_view kWords[][2] = {{"null", "None"}, {"false", "False"}, {"true", "True"}};
  const auto& words = kWords[static_cast<size_t>(type)];
  return or_python ? fmt::format(R"(("{}" | "{}"))", words[0], words[1]) : lark_literal(words[0]);
}

bool is_read_back(const Shape& shape, const ParameterType& type) {
  using enum ParameterType::Kind;
  constexpr ParameterType::Kind kKinds[] = {kNull,   kBoolean, kBoolean, kInteger,
                                            kString, kArray,   kObject};
  return type.allows(kKinds[static_cast<size_t>(shape.type)]) ||
         (shape.type == Type::kNumber && type.allows(kFraction));
}

class Writer {
 public:
  Writer(const json::value& root, const json::value& options)
      : root_(root), document_(root), notation_(options, strings_, rules_) {}

  Result<std::string> write() {
    const Id start = notation_.arguments() ? TRY(write_arguments()) : rule_for({{&root_}});
    for (; !unwritten_.empty(); unwritten_.pop_front()) {
      TRY(write_value(unwritten_.front().first, unwritten_.front().second));
    }
    rules_.prune();
    const json::value* unsatisfiable = nullptr;
    for (const Id rule : rules_.obstacles(start)) {
      if (sources_.contains(rule)) unsatisfiable = sources_[rule];
    }
    if (unsatisfiable == nullptr) return rules_.print(start);
    return invalid_request("", "no value can be written for {}", to_json(*unsatisfiable));
  }

 private:
  Id rule_for(const Terms& terms) {
    Terms distinct;
    for (Term term : terms) {
      // So that the uses of a definition share its rule.
      if (const json::object* schema = term.schema->if_object(); schema && schema->size() == 1) {
        if (const auto target = document_.target_of(*schema)) term.schema = *target;
      }
      if (!term.allows_all() && std::ranges::count(distinct, term) == 0) distinct.push_back(term);
    }
    const auto [entry, is_new] = rule_of_.try_emplace(distinct);
    if (is_new) {
      entry->second = rules_.add_rule();
      if (!distinct.empty()) sources_[entry->second] = distinct[0].schema;
      unwritten_.emplace_back(entry->second, std::move(distinct));
    }
    return entry->second;
  }

  Result<Id> write_arguments() {
    const Id rule = rules_.add_rule();
    sources_[rule] = &root_;
    for (const Shape& shape : TRY(expander_.expand(Terms{{&root_}}))) {
      if (!shape.writable || shape.type != Type::kObject) continue;
      TRY(write_object(rule, shape, *notation_.arguments()));
    }
    return rule;
  }

  Result<void> write_value(Id rule, const Terms& terms) {
    std::vector<std::string> scalars;  // As one terminal, which the parser never looks into.
    for (const Shape& shape : TRY(expander_.expand(terms))) {
      if (!shape.writable) continue;
      if (shape.type > Type::kString) {
        TRY(write_container(rule, shape));
      } else if (shape.type == Type::kString && !notation_.has_json_values()) {
        for (std::string& text : TRY(notation_.strings(shape))) {
          rules_.add_alternative(rule, std::move(text));
        }
      } else {
        std::ranges::move(TRY(spell_scalars(shape)), std::back_inserter(scalars));
      }
    }
    if (!scalars.empty()) {
      rules_.add_alternative(rule, rules_.terminal(fmt::format("{}", fmt::join(scalars, " | "))));
    }
    return {};
  }

  // A value that is bare text, with its closing marker. Only what the parser gives back as it was
  // meant may be written: "7" is no string where 7 is a number.
  Result<Id> write_tagged_value(const Terms& terms, std::string_view key) {
    const ParameterType type(root_, key);
    const Id rule = rules_.add_rule();
    const Id container = rules_.add_rule();
    if (!terms.empty()) sources_[rule] = terms[0].schema;
    std::vector<std::string> scalars;
    for (Shape& shape : TRY(expander_.expand(terms))) {
      if (!shape.writable || !is_read_back(shape, type)) continue;
      if (shape.type > Type::kString) {
        TRY(write_container(container, shape));
      } else if (shape.type == Type::kString) {
        if (auto text = TRY(notation_.tagged_text(shape, type)))
          scalars.push_back(*std::move(text));
      } else if (shape.type == Type::kNumber) {
        if (!type.allows(ParameterType::kFraction)) shape.numbers.divisors.push_back(1);
        std::ranges::move(TRY(spell_scalars(shape)), std::back_inserter(scalars));
      } else {
        scalars.push_back(spell_word(shape.type, /*or_python=*/true));
      }
    }
    if (!scalars.empty()) rules_.add_alternative(rule, notation_.tagged_scalar(scalars));
    rules_.add_alternative(rule, Rules::name(container) + " " + notation_.after_tagged_value(),
                           {container});
    return rule;
  }

  Result<void> write_container(Id rule, const Shape& shape) {
    if (shape.type == Type::kObject) return write_object(rule, shape, notation_.objects());
    if (shape.unique_items && shape.max_size > 1) return write_set(rule, shape);
    write_array(rule, shape);
    return {};
  }

  Result<std::vector<std::string>> spell_scalars(const Shape& shape) {
    if (shape.type == Type::kNumber) return spell_numbers(shape.numbers, rules_);
    std::vector<std::string> spellings;
    if (shape.type != Type::kString) {
      spellings.push_back(spell_word(shape.type, !notation_.has_json_values()));
    } else if (auto spelling = TRY(strings_.spell(shape))) {
      spellings.push_back(std::move(*spelling));
    }
    return spellings;
  }

  void write_array(Id rule, const Shape& array) {
    size_t prefix = 0;
    for (const Items& items : array.items) {
      prefix = std::max(prefix, items.end == kUnlimited ? items.first : items.end);
    }
    Id rest = rules_.add_rule();
    rules_.add_alternative(rule, R"("[" )" + Rules::name(rest), {rest});
    for (size_t index = 0;; ++index) {
      if (index >= array.min_size) rules_.add_alternative(rest, R"("]")");
      if (index == array.max_size) return;
      const std::string comma = index > 0 ? "COMMA " : "";
      const Id item = rule_for(terms_of_item(array, index));
      if (index == prefix) {
        const std::string list =
            list_of(item, minus(array.min_size, index), minus(array.max_size, index));
        return rules_.add_alternative(rest, comma + list + R"( "]")", {item});
      }
      const Id next = rules_.add_rule();
      rules_.add_alternative(rest, comma + Rules::name(item) + " " + Rules::name(next),
                             {item, next});
      rest = next;
    }
  }

  // The values of a set's items, which a grammar can keep apart only if they are few.
  Result<std::set<std::string>> list_values(const Shape& array) {
    const Error refusal = invalid_request(
        "", "'uniqueItems' needs items from an enum of at most {} scalars", kMostUniqueValues);
    for (const Items& items : array.items) {
      if (items.first > 0 || items.end != kUnlimited) return refusal;
    }
    std::set<std::string> values;
    for (const Shape& shape : TRY(expander_.expand(terms_of_item(array, 0)))) {
      if (!shape.writable) continue;
      if (shape.strings.only) {
        for (const std::string_view text : *shape.strings.only) {
          const std::optional<std::string> constant = notation_.constant(text);
          if (constant && TRY(strings_.fits(text, shape))) values.insert(*constant);
        }
      } else if (shape.type < Type::kNumber) {
        values.insert(TRY(spell_scalars(shape))[0]);
      } else if (shape.numbers.low.value != shape.numbers.high.value) {
        return refusal;
      } else if (!TRY(spell_scalars(shape)).empty()) {
        values.insert(lark_literal(spell_number(shape.numbers.low.value)));
      }
    }
    if (values.size() > kMostUniqueValues) return refusal;
    return values;
  }

  // The rule's parameter has a bit for each value that has been written.
  Result<void> write_set(Id rule, const Shape& array) {
    const std::set<std::string> values = TRY(list_values(array));
    if (array.min_size == 0) rules_.add_alternative(rule, R"("[" "]")");
    if (values.empty() || values.size() < array.min_size) return {};
    const std::string rest = "set_" + Rules::name(rules_.add_rule());
    std::string definition =
        fmt::format(R"({}::_ : "]" %if bit_count_ge(_, {}))", rest, array.min_size);
    int bit = 0;
    for (const std::string& value : values) {
      rules_.add_alternative(rule, fmt::format(R"("[" {} {}::{:#x})", value, rest, 1ULL << bit));
      definition += fmt::format(
          " | COMMA {0} {1}::set_bit({2}) %if and(bit_clear({2}), bit_count_le(_, {3}))", value,
          rest, bit++, std::min(array.max_size, values.size()) - 1);
    }
    rules_.add_definition(definition);
    return {};
  }

  // Declared members come in their order, and any others after them. There is a rule for each
  // declared member and each count of members before it that the limits tell apart.
  Result<void> write_object(Id rule, const Shape& object, const Layout& layout) {
    Keys keys = TRY(sort_keys(object, expander_, strings_));
    if (layout.sorts_keys) {
      std::ranges::stable_sort(keys.declared, {},
                               [](const DeclaredKey& key) { return lower_case(key.name); });
    }
    const size_t declared = keys.declared.size();
    const size_t required = std::ranges::count(keys.declared, true, &DeclaredKey::required);
    const size_t least = object.min_size > required ? object.min_size : 0;
    if (least > declared + 1 && !keys.others.empty()) {
      return invalid_request("", "'minProperties' cannot count undeclared keys, which may repeat");
    }
    const size_t most = object.max_size;
    const size_t counted = most == kUnlimited ? std::max<size_t>(least, 1) : most;

    std::map<size_t, Id> rests{{0, rules_.add_rule()}};
    rules_.add_alternative(rule, layout.open + " " + Rules::name(rests[0]), {rests[0]});
    for (const DeclaredKey& key : keys.declared) {
      std::map<size_t, Id> nexts;
      const auto next_at = [&](size_t count) {
        const auto [entry, is_new] = nexts.try_emplace(std::min(count, counted));
        return is_new ? entry->second = rules_.add_rule() : entry->second;
      };
      const std::optional<std::string> name = notation_.key(layout, key.name);
      const Id value = TRY(member_value(layout, key.terms, key.name));
      for (const auto& [count, rest] : rests) {
        if (count < most && name) {
          const Id next = next_at(count + 1);
          rules_.add_alternative(rest,
                                 fmt::format("{} {} {} {}", count > 0 ? layout.comma : "", *name,
                                             Rules::name(value), Rules::name(next)),
                                 {value, next});
        }
        if (key.required) continue;
        const Id next = next_at(count);
        rules_.add_alternative(rest, Rules::name(next), {next});
      }
      rests = std::move(nexts);
    }

    const Id other = TRY(write_other_members(keys.others, layout));
    for (const auto& [count, rest] : rests) {
      if (count >= least) rules_.add_alternative(rest, layout.close);
      if (count + 1 < least || count >= most) continue;
      const std::string list = list_of(other, 1, minus(most, count), layout.comma);
      rules_.add_alternative(
          rest, fmt::format("{} {} {}", count > 0 ? layout.comma : "", list, layout.close),
          {other});
    }
    return {};
  }

  Result<Id> write_other_members(const std::vector<OtherKeys>& others, const Layout& layout) {
    const Id member = rules_.add_rule();
    for (const auto& [names, terms] : others) {
      const Id value = TRY(member_value(layout, terms, ""));
      for (const std::string& key : TRY(notation_.other_keys(layout, names))) {
        rules_.add_alternative(member, key + " " + Rules::name(value), {value});
      }
    }
    return member;
  }

  Result<Id> member_value(const Layout& layout, const Terms& terms, std::string_view key) {
    if (layout.keys == Layout::KeyStyle::kTagged) return write_tagged_value(terms, key);
    return rule_for(terms);
  }

  const json::value& root_;
  Document document_;
  Expander bounds_{document_, nullptr};
  Expander expander_{document_, &bounds_};
  StringSpeller strings_;
  Rules rules_;
  NotationSpeller notation_;
  std::map<Terms, Id> rule_of_;
  std::map<Id, const json::value*> sources_;  // For the error if a rule cannot be finished.
  std::deque<std::pair<Id, Terms>> unwritten_;
};

Result<std::string> write_punctuation(const json::value& options) {
  const auto pattern = [&](std::string_view option, std::string_view otherwise) {
    const json::value& given = field(options, option);
    return given.is_string() ? string_or_empty(given) : otherwise;
  };
  const std::string comma = TRY(lark_regex(pattern("item_separator", ",")));
  const std::string colon = TRY(lark_regex(pattern("key_separator", ":")));
  std::string lark = fmt::format("COMMA: {}\nCOLON: {}\n", comma, colon);
  const bool is_flexible = bool_or(field(options, "whitespace_flexible"), true);
  const std::string_view whitespace =
      pattern("whitespace_pattern", is_flexible ? R"([ \t\r\n]+)" : "");
  if (whitespace.empty()) return lark;
  return lark + "%llguidance {\"ignore_once\": true}\n%ignore " + TRY(lark_regex(whitespace)) +
         "\n";
}

}  // namespace

Result<std::string> write_grammar(const json::value& schema) {
  const std::string punctuation = TRY(write_punctuation(field(schema, "x-guidance")));
  json::value bare = schema;  // An error may quote it.
  if (bare.is_object() && bare.get_object().contains("x-guidance")) {
    bare.get_object().stable_erase("x-guidance");
  }
  return TRY(Writer(bare, field(schema, "x-guidance")).write()) + punctuation;
}

}  // namespace relight::text::schema
