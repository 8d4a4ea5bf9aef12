#include "edge/fronts/model_field.h"

#include <algorithm>
#include <cstdint>

#include "common/base/json.h"
#include "common/base/text.h"

namespace relight::edge {
namespace {

constexpr size_t kLongestName = 4096;

// The string that opens at `at`, with its quotes. It runs to the end if it is not closed.
std::string_view string_at(std::string_view text, size_t at) {
  size_t end = at + 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return text.substr(at, end + 1 - at);
}

std::string unquote(std::string_view quoted) {
  if (quoted.size() > kLongestName) return {};
  const Result<json::value> value = parse_json(quoted);
  return value && value->is_string() ? std::string(value->get_string()) : std::string();
}

bool spells_model(std::string_view key) {
  constexpr size_t kLongestSpelling = 32;  // With each letter escaped.
  return key == R"("model")" ||
         (key.size() <= kLongestSpelling && key.find('\\') != key.npos && unquote(key) == "model");
}

std::string model_in_body(std::string_view body) {
  std::string_view key;
  int64_t depth = 0;
  bool is_value = false;
  for (size_t at = 0; at < body.size(); ++at) {
    const char c = body[at];
    if (c == '"') {
      const std::string_view text = string_at(body, at);
      at += text.size() - 1;
      if (depth == 1 && is_value && spells_model(key)) return unquote(text);
      if (depth == 1 && !is_value) key = text;
    } else if (c == '{' || c == '[') {
      ++depth;
    } else if (c == '}' || c == ']') {
      --depth;
    } else if (depth == 1 && (c == ':' || c == ',')) {
      is_value = c == ':';
    }
  }
  return {};
}

}  // namespace

std::string model_named_by(std::string_view body, std::string_view query) {
  if (std::string name = model_in_body(body); !name.empty()) return name;
  return query_parameter(query, "model").value_or("");
}

}  // namespace relight::edge
