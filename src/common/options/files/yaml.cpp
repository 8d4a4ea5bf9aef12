#include "common/options/files/yaml.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>

#include "common/base/files/file.h"
#include "common/base/text.h"
#include "common/options/words.h"

namespace relight::options {
namespace {

// Aliases let a short file describe a huge tree, or an endless one.
constexpr int kMostNodes = 100'000;

// In the three spellings that YAML 1.1 gives a word.
bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  if (std::ranges::count(words, lower_case(text)) == 0) return false;
  const std::string_view tail = text.substr(1);
  return tail == lower_case(tail) || std::ranges::none_of(text, [](char c) { return c >= 'a'; });
}

// Digits and underscores.
std::optional<uint64_t> to_count(std::string_view text, int base) {
  std::string digits(text);
  std::erase(digits, '_');
  return parse_whole<uint64_t>(digits, base);
}

bool begins_with_digit(std::string_view text) {
  return to_count(text.substr(0, 1), 10).has_value();
}

// Also in base 60, as in 1:30.
std::optional<uint64_t> to_decimal(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == text.npos) return begins_with_digit(text) ? to_count(text, 10) : std::nullopt;
  const std::string_view last = text.substr(colon + 1);
  const auto units = last.size() <= 2 ? parse_whole<uint64_t>(last) : std::nullopt;
  const auto sixties =
      units && *units < 60 && colon < 64 ? to_decimal(text.substr(0, colon)) : std::nullopt;
  return sixties ? std::optional(*sixties * 60 + *units) : std::nullopt;
}

std::optional<uint64_t> to_magnitude(std::string_view text) {
  if (text.starts_with("0x")) return to_count(text.substr(2), 16);
  if (text.starts_with("0b")) return to_count(text.substr(2), 2);
  return text.starts_with('0') ? to_count(text, 8) : to_decimal(text);
}

// It needs a point, and an exponent needs a sign: 1e6 is text.
std::optional<double> to_real(std::string_view text, bool has_sign) {
  const size_t point = text.find('.');
  if (point == text.npos) return std::nullopt;
  const std::string_view after = text.substr(point + 1);
  if (point == 0 && is_one_of(after, {"inf"})) return HUGE_VAL;
  if (point == 0 ? has_sign || !begins_with_digit(after) : !begins_with_digit(text)) {
    return std::nullopt;
  }
  const size_t exponent = after.find_first_of("eE");
  if (exponent != after.npos && after.find_first_of("+-") != exponent + 1) return std::nullopt;
  std::string digits(text);
  if (text.find(':') < point) {
    const std::optional<uint64_t> whole = to_decimal(text.substr(0, point));
    if (!whole) return std::nullopt;
    digits = fmt::format("{}.{}", *whole, after);
  }
  std::erase(digits, '_');
  return parse_whole<double>(digits);
}

// PyYAML follows YAML 1.1, where yaml-cpp leaves every scalar as text.
json::value typed_scalar(std::string_view text) {
  if (is_one_of(text, {"true", "yes", "on"})) return true;
  if (is_one_of(text, {"false", "no", "off"})) return false;
  const bool is_negative = text.starts_with('-');
  const bool has_sign = is_negative || text.starts_with('+');
  const std::string_view digits = text.substr(has_sign ? 1 : 0);
  if (const std::optional<uint64_t> count = to_magnitude(digits)) {
    return *parse_json(fmt::format("{}{}", is_negative && *count > 0 ? "-" : "", *count));
  }
  if (const std::optional<double> real = to_real(digits, has_sign)) {
    return is_negative ? -*real : *real;
  }
  return json::string(text);
}

class Converter {
 public:
  Result<json::value> convert(const YAML::Node& node, int depth, bool typed) {
    if (++nodes_ > kMostNodes || depth > kMaxJsonDepth) {
      return configuration_error("it is too large or too deeply nested");
    }
    if (node.IsSequence()) {
      json::array items;
      for (const YAML::Node& item : node) items.push_back(TRY(convert(item, depth + 1, typed)));
      return json::value(std::move(items));
    }
    if (node.IsMap()) return convert_mapping(node, depth, typed);
    if (!node.IsScalar()) return json::value();
    const bool is_text = node.Tag() == "!" || node.Tag().ends_with(":str");
    return typed && !is_text ? typed_scalar(node.Scalar()) : json::string(node.Scalar());
  }

 private:
  Result<json::value> convert_mapping(const YAML::Node& node, int depth, bool typed) {
    json::object members;
    for (const auto& member : node) {
      if (!member.first.IsScalar()) return configuration_error("a key is not a name");
      if (member.first.Scalar() == "<<" && member.first.Tag() == "?") {
        TRY(merge(members, member.second, depth, typed));
        continue;
      }
      const json::value key = TRY(convert(member.first, depth + 1, depth > 0));
      json::value value = TRY(convert(member.second, depth + 1, typed || depth > 0));
      members[key.is_string() ? std::string(key.get_string()) : to_json(key)] = std::move(value);
    }
    return json::value(std::move(members));
  }

  // `<<: *other`. A mapping's own keys win, and then those of the first that it merges.
  Result<void> merge(json::object& members, const YAML::Node& node, int depth, bool typed) {
    if (++merges_ > kMaxJsonDepth) return configuration_error("its merges are too deeply nested");
    if (node.IsSequence()) {
      for (const YAML::Node& item : node) TRY(merge(members, item, depth, typed));
    } else {
      const json::value other = TRY(convert(node, depth, typed));
      if (!other.is_object()) return configuration_error("<< must name a mapping");
      members.insert(other.get_object().begin(), other.get_object().end());
    }
    --merges_;
    return {};
  }

  int nodes_ = 0;
  int merges_ = 0;
};

Result<YamlFlags> parse_yaml_flags(std::string text) {
  // YAML ends a line at a lone CR too. yaml-cpp does not, and lets a comment swallow the file.
  std::ranges::replace(text, '\r', '\n');
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) return configuration_error("it holds more than one document");
    YamlFlags flags;
    if (documents.empty()) return flags;
    if (!documents[0].IsMap()) {
      return configuration_error("it must hold lines such as 'max-model-len: 4096'");
    }
    flags.written = TRY(Converter().convert(documents[0], 0, false)).as_object();
    flags.typed = TRY(Converter().convert(documents[0], 0, true)).as_object();
    return flags;
  } catch (const YAML::Exception& error) {
    return configuration_error("{} at line {}", error.msg, error.mark.line + 1);
  }
}

}  // namespace

Result<YamlFlags> read_yaml_flags(const std::filesystem::path& path) {
  const Result<std::string> text = read_text_file(path);
  if (!text) return configuration_error("{}", text.error().message);
  Result<YamlFlags> flags = parse_yaml_flags(*text);
  if (flags) return flags;
  return configuration_error("Cannot read {} as YAML: {}.", path.string(), flags.error().message);
}

json::value typed_word(std::string_view word) {
  if (Result<json::value> parsed = parse_json(word)) return *std::move(parsed);
  const std::string lower = lower_case(word);
  if (lower == "true" || lower == "false") return json::value(lower == "true");
  return json::string(word);
}

}  // namespace relight::options
