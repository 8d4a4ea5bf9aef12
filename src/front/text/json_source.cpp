#include "front/text/json_source.h"

#include <algorithm>

#include "common/base/json.h"

namespace relight::text {
namespace {

constexpr std::string_view kJsonSeparators = ",: \t\r\n";
constexpr std::string_view kJsonScalarEnds = ",]} \t\r\n";

// Each of these measures the value that `text` starts with.

size_t json_string_size(std::string_view text) {
  size_t at = 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

size_t json_collection_size(std::string_view text) {
  size_t at = 0;
  int depth = 0;
  do {
    const char c = text[at];
    depth += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
    at += c == '"' ? json_string_size(text.substr(at)) : 1;
  } while (depth > 0 && at < text.size());
  return at;
}

size_t json_value_size(std::string_view text) {
  if (text.front() == '"') return json_string_size(text);
  if (text.front() == '[' || text.front() == '{') return json_collection_size(text);
  return std::min(text.find_first_of(kJsonScalarEnds), text.size());
}

// Takes the next key or value from what is left of a collection. Empty at its end.
std::string_view take_json_value(std::string_view& rest) {
  rest.remove_prefix(std::min(rest.find_first_not_of(kJsonSeparators), rest.size()));
  if (rest.empty()) return {};
  const std::string_view value = rest.substr(0, json_value_size(rest));
  rest.remove_prefix(value.size());
  return value;
}

std::string_view after_opening(std::string_view collection, char bracket) {
  const size_t start = collection.find_first_not_of(kJsonSeparators);
  if (start == std::string_view::npos || collection[start] != bracket) return {};
  return collection.substr(start + 1);
}

bool key_spells(std::string_view key, std::string_view name) {
  if (key.find('\\') == std::string_view::npos) return key.substr(1, key.size() - 2) == name;
  const Result<json::value> unescaped = parse_json(key);
  return unescaped && *unescaped == json::value(name);
}

}  // namespace

std::string_view member_source(std::string_view object, std::string_view name) {
  std::string_view rest = after_opening(object, '{');
  std::string_view found;
  for (auto key = take_json_value(rest); !key.empty(); key = take_json_value(rest)) {
    const std::string_view value = take_json_value(rest);
    if (key_spells(key, name)) found = value;
  }
  return found;
}

std::vector<std::string_view> item_sources(std::string_view array) {
  std::string_view rest = after_opening(array, '[');
  std::vector<std::string_view> items;
  for (auto item = take_json_value(rest); !item.empty(); item = take_json_value(rest)) {
    items.push_back(item);
  }
  return items;
}

std::string rewrite_numbers(std::string_view source,
                            FunctionRef<std::string(std::string_view)> rewrite) {
  std::string out;
  while (!source.empty()) {
    const char c = source.front();
    const bool is_number = c == '-' || (c >= '0' && c <= '9');
    const size_t size = is_number || c == '"' ? json_value_size(source) : 1;
    if (is_number) {
      out += rewrite(source.substr(0, size));
    } else {
      out += source.substr(0, size);
    }
    source.remove_prefix(size);
  }
  return out;
}

}  // namespace relight::text
