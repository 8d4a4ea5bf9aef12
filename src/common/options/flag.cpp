#include "common/options/flag.h"

#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "common/base/environment.h"
#include "common/options/bindings.h"
#include "common/options/complaints.h"
#include "common/options/files/yaml.h"
#include "common/options/flag_index.h"
#include "common/options/help.h"
#include "common/options/words.h"

namespace relight::options {
namespace {

using Match = FlagIndex::Match;

// One mention of a flag. `keys` is the "a.b" of --flag.a.b, with a final + if it appends.
struct Mention {
  Match match;
  std::string keys;
  Given given;
};
using Mentions = std::vector<Mention>;

// "--flag.a.b" is {"--flag", "a.b"}.
std::pair<std::string_view, std::string_view> split_keys(std::string_view spelling) {
  const size_t dot = spelling.find('.');
  if (dot == std::string_view::npos) return {spelling, {}};
  return {spelling.substr(0, dot), spelling.substr(dot + 1)};
}

bool is_flag(std::string_view word) {
  if (word.size() < 2 || word[0] != '-') return false;
  return std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

class CommandLineReader {
 public:
  CommandLineReader(const Syntax& syntax, const FlagIndex& index, Arguments arguments)
      : syntax_(syntax), index_(index), rest_(arguments) {}

  Mentions read(Complaints& complaints) {
    while (!rest_.empty()) {
      const std::string& word = take();
      complaints.note(is_flag(word) ? read_flag(word) : read_positional(word));
    }
    return std::move(mentions_);
  }

 private:
  const std::string& take() {
    const std::string& word = rest_.front();
    rest_ = rest_.subspan(1);
    return word;
  }

  bool value_follows() const { return !rest_.empty() && !is_flag(rest_.front()); }

  Result<void> read_positional(const std::string& word) {
    if (positionals_read_ < index_.positionals().size()) {
      const Flag* flag = index_.positionals()[positionals_read_++];
      mentions_.push_back(
          {{flag}, "", {std::string(split(flag->names, ' ')[0]), json::string(word)}});
    } else if (syntax_.others != nullptr) {
      syntax_.others->push_back(word);
    } else {
      return configuration_error("The argument '{}' belongs to no flag. Usage: {}", word,
                                 syntax_.usage);
    }
    return {};
  }

  Result<void> read_flag(std::string_view word) {
    std::string_view spelling = word.substr(0, word.find('='));
    std::optional<std::string_view> attached;
    if (spelling.size() < word.size()) attached = word.substr(spelling.size() + 1);
    if (!attached && word.size() > 2 && is_letter_then_digits(word)) {  // -O3
      spelling = word.substr(0, 2);
      attached = word.substr(2);
    }

    const auto [name, keys] = split_keys(spelling);
    if (syntax_.others != nullptr && !index_.find_exact(name)) {
      syntax_.others->emplace_back(word);
      while (value_follows()) syntax_.others->push_back(take());
      return {};
    }
    const Result<Match> found = index_.find(name, "");
    while (!found && value_follows()) take();
    const Match match = TRY(found);
    json::value value =
        attached ? json::string(*attached) : TRY(take_value(match.flag->binding.shape, name));
    if (value.is_string() && value.get_string() == "None") value = nullptr;
    mentions_.push_back({match, std::string(keys), {std::string(name), std::move(value)}});
    return {};
  }

  static bool is_letter_then_digits(std::string_view word) {
    return word[1] != '-' && word.find_first_not_of("0123456789", 2) == std::string_view::npos;
  }

  Result<json::value> take_value(Shape shape, std::string_view name) {
    if (shape == Shape::kSwitch) {
      const bool stated = value_follows() && parse_bool(rest_.front()).has_value();
      return stated ? json::value(json::string(take())) : json::value(true);
    }
    if (!value_follows()) {
      if (shape == Shape::kOptionalValue) return json::value(true);
      return configuration_error("{} needs a value.", name);
    }
    json::array words;
    do {
      words.emplace_back(json::string(take()));
    } while (shape == Shape::kList && value_follows());
    if (words.size() == 1) return std::move(words.front());
    return json::value(std::move(words));
  }

  const Syntax& syntax_;
  const FlagIndex& index_;
  Arguments rest_;
  size_t positionals_read_ = 0;
  Mentions mentions_;
};

Mentions read_environment(const FlagIndex& index) {
  Mentions mentions;
  for (const auto& [name, flag] : index.variables()) {
    if (const std::optional<std::string> value = environment_variable(name)) {
      mentions.push_back({{flag}, "", {name, json::string(*value)}});
    } else if (flag->binding.keeps_empty && std::getenv(name.c_str()) != nullptr) {
      mentions.push_back({{flag}, "", {name, json::string()}});
    }
  }
  return mentions;
}

// `typed` has YAML's reading of the values, if they come from a file.
Mentions read_keywords(const FlagIndex& index, const json::object& keywords,
                       const json::object& typed, std::string_view place, Complaints& complaints) {
  Mentions mentions;
  for (const json::key_value_pair& keyword : keywords) {
    const auto [name, keys] = split_keys(keyword.key());
    const Result<Match> match =
        index.find(fmt::format("{}{}", name.starts_with("--") ? "" : "--", name), place);
    complaints.note(match);
    if (!match) continue;
    Given given{fmt::format("{}{}", name, place), keyword.value()};
    if (given.value.is_null() && typed.contains(keyword.key()) &&
        match->flag->binding.keeps_empty) {
      given.value = "";
    }
    if (given.value == json::value("None")) given.value = nullptr;
    if (const json::value* reading = typed.if_contains(keyword.key())) given.typed = *reading;
    mentions.push_back({*match, std::string(keys), std::move(given)});
  }
  return mentions;
}

bool names_config_file(const Mention& mention) {
  return mention.match.flag->binding.shape == Shape::kConfigFile && !mention.given.value.is_null();
}

// The values so far, of which a later mention replaces an earlier one.
class Values {
 public:
  Values(const FlagIndex& index, Complaints& complaints) : index_(index), complaints_(complaints) {}

  // Config files count as coming first, wherever they are named.
  void add_with_files(const Mentions& mentions) {
    for (const Mention& mention : mentions) {
      if (names_config_file(mention)) complaints_.note(add_file(mention.given));
    }
    add(mentions);
  }

  void add(const Mentions& mentions) {
    for (const Mention& mention : mentions) complaints_.note(add_one(mention));
  }

  void assign(const Syntax& syntax) const {
    for (const FlagGroup& group : syntax.groups) {
      for (const Flag& flag : group.flags) {
        const auto found = given_.find(&flag);
        if (found == given_.end() || flag.binding.shape == Shape::kConfigFile) continue;
        complaints_.note(flag.binding.assign(found->second));
      }
    }
  }

 private:
  Result<void> add_file(const Given& file) {
    const std::string path = TRY(to_text(file));
    const YamlFlags flags = TRY(read_yaml_flags(path));
    const Mentions mentions =
        read_keywords(index_, flags.written, flags.typed, " in " + path, complaints_);
    if (std::ranges::any_of(mentions, names_config_file)) {
      return configuration_error("{} may not name another config file.", path);
    }
    add(mentions);
    return {};
  }

  Result<void> add_one(const Mention& mention) {
    const Flag* flag = mention.match.flag;
    if (!mention.keys.empty()) return add_key(mention);
    if (mention.given.value.is_null()) {
      given_.erase(flag);
      return {};
    }
    Given given = mention.given;
    if (mention.match.negated) given.value = !TRY(to_bool(given));
    if (flag->binding.shape == Shape::kRepeated && given_.contains(flag)) {
      json::array all;
      for (const Given* part : {&given_.at(flag), &given}) {
        for (const std::string& word : TRY(to_texts(*part))) all.emplace_back(json::string(word));
      }
      given.value = std::move(all);
    }
    given_.insert_or_assign(flag, std::move(given));
    return {};
  }

  Result<void> add_key(const Mention& mention) {
    if (mention.match.flag->binding.shape != Shape::kObject) {
      return configuration_error("{} takes no dotted keys.", mention.given.name);
    }
    Given& whole = given_.try_emplace(mention.match.flag, Given{mention.given.name, json::object()})
                       .first->second;
    whole.value = TRY(to_object(whole));

    std::string_view keys = mention.keys;
    const bool appends = keys.ends_with('+');
    if (appends) keys.remove_suffix(1);
    const std::vector<std::string_view> path = split(keys, '.');
    if (path.empty() || path.size() > kMaxJsonDepth) {
      return configuration_error("The dotted keys of {} are malformed.", mention.given.name);
    }
    json::value* slot = &whole.value;
    for (const std::string_view key : path) {
      slot = &(slot->is_object() ? slot->get_object() : slot->emplace_object())[key];
    }

    if (appends) {
      json::array& list = slot->is_array() ? slot->get_array() : slot->emplace_array();
      const std::string items = TRY(to_text(mention.given));
      for (const std::string_view item : split(items, ',')) list.emplace_back(json::string(item));
    } else {
      const Given& given = mention.given;
      const json::value& value = given.typed.is_null() ? given.value : given.typed;
      *slot = value.is_string() ? typed_word(value.get_string()) : value;
    }
    return {};
  }

  const FlagIndex& index_;
  Complaints& complaints_;
  std::map<const Flag*, Given> given_;
};

std::optional<std::string_view> help_topic(Arguments arguments) {
  for (const std::string_view word : arguments) {
    if (word == "-h" || word == "--help") return "";
    if (word.starts_with("--help=")) return word.substr(word.find('=') + 1);
  }
  return std::nullopt;
}

}  // namespace

Result<bool> parse_command_line(const Syntax& syntax, Arguments arguments) {
  if (const std::optional<std::string_view> topic = help_topic(arguments)) {
    std::fputs(help_text(syntax, *topic).c_str(), stdout);
    return false;
  }
  const FlagIndex index(syntax);
  Complaints complaints;
  Values values(index, complaints);
  values.add(read_environment(index));
  values.add_with_files(CommandLineReader(syntax, index, arguments).read(complaints));
  const Mentions overrides = read_keywords(index, syntax.overrides, syntax.overrides,
                                           syntax.place_of_overrides, complaints);
  if (std::ranges::any_of(overrides, names_config_file)) {
    return configuration_error("No config file may be named{}.", syntax.place_of_overrides);
  }
  values.add(overrides);
  values.assign(syntax);
  TRY(complaints.result());
  return true;
}

Result<void> parse_keywords(const Syntax& syntax, const json::object& keywords) {
  const FlagIndex index(syntax);
  Complaints complaints;
  Mentions mentions = read_keywords(index, keywords, {}, "", complaints);
  // Python's None means "not given", and must not hide the environment or a config file.
  std::erase_if(mentions, [](const Mention& mention) { return mention.given.value.is_null(); });
  Values values(index, complaints);
  values.add(read_environment(index));
  values.add_with_files(mentions);
  values.assign(syntax);
  return complaints.result();
}

}  // namespace relight::options
