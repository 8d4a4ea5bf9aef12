#include "front/text/parsers/python_literal.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

#include "front/text/parsers/scanning.h"

namespace relight::text {
namespace {

template <typename T, typename... Base>
std::optional<T> parse_number(std::string_view text, Base... base) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

void append_code_point(std::string& out, uint32_t code) {
  const int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>((extra == 0 ? 0 : 0xFF80 >> extra) | (code >> (6 * extra)));
  for (int i = extra - 1; i >= 0; --i) out += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

// Each method says whether it read what it is named for.
class PythonReader {
 public:
  explicit PythonReader(std::string_view text) : rest_(text) {}

  bool at_end() {
    skip_blanks();
    return rest_.empty();
  }

  bool value(json::value& out, int depth) {
    if (depth >= kMaxJsonDepth) return false;
    if (eat("[")) return list(out.emplace_array(), "]", depth);
    if (eat("(")) return list(out.emplace_array(), ")", depth);
    if (eat("{")) return dictionary(out.emplace_object(), depth);
    for (const std::string_view quote : {R"(""")", "'''", "\"", "'"}) {
      if (eat(quote)) return string(out, quote);
    }
    return scalar(out);
  }

  bool keywords(json::object& out) {
    while (!at_end()) {
      const std::string_view key = word();
      if (key.empty() || !eat("=") || !value(out[key], 1)) return false;
      if (!eat(",")) break;
    }
    return at_end();
  }

 private:
  bool list(json::array& out, std::string_view closer, int depth) {
    while (!eat(closer)) {
      if (!value(out.emplace_back(nullptr), depth + 1)) return false;
      if (!eat(",")) return eat(closer);
    }
    return true;
  }

  bool dictionary(json::object& out, int depth) {
    while (!eat("}")) {
      json::value key;
      if (!value(key, depth + 1) || key.is_structured() || !eat(":")) return false;
      if (!key.is_string()) key = to_json(key);
      if (!value(out[key.get_string()], depth + 1)) return false;
      if (!eat(",")) return eat("}");
    }
    return true;
  }

  bool string(json::value& out, std::string_view quote) {
    std::string text;
    while (!rest_.starts_with(quote)) {
      if (rest_.empty()) return false;
      const char c = take(1)[0];
      if (c != '\\') {
        text += c;
      } else if (!escape(text)) {
        return false;
      }
    }
    take(quote.size());
    out = text;
    return true;
  }

  bool escape(std::string& out) {
    constexpr std::string_view kLetters = "abtnvfr0\\'\"";
    constexpr std::string_view kMeanings("\a\b\t\n\v\f\r\0\\'\"", kLetters.size());
    if (rest_.empty()) return false;
    const char c = take(1)[0];
    if (c == 'x' || c == 'u' || c == 'U') return code_point(out, c == 'x' ? 2 : c == 'u' ? 4 : 8);
    if (const size_t index = kLetters.find(c); index != kLetters.npos) {
      out += kMeanings[index];
    } else if (c != '\n') {
      out += {'\\', c};
    }
    return true;
  }

  bool code_point(std::string& out, size_t digits) {
    std::optional<uint32_t> code = parse_number<uint32_t>(take(digits), 16);
    if (!code || *code > 0x10FFFF) return false;
    if (*code >> 10 == 0xD800 >> 10 && rest_.starts_with("\\u")) {
      const uint32_t low = parse_number<uint32_t>(take(6).substr(2), 16).value_or(0);
      if (low >> 10 != 0xDC00 >> 10) return false;
      code = 0x10000 + ((*code & 0x3FF) << 10) + (low & 0x3FF);
    }
    append_code_point(out, *code);
    return true;
  }

  bool scalar(json::value& out) {
    eat("+");
    std::string text(word());
    if (text.ends_with('e') && rest_.starts_with('+') && eat("+")) text += word();
    if (text == "None" || text == "null") return true;
    if (text == "True" || text == "true" || text == "False" || text == "false") {
      out = text.size() == 4;
      return true;
    }
    std::erase(text, '_');
    if (const auto integer = parse_number<int64_t>(text)) {
      out = *integer;
    } else if (const auto large = parse_number<uint64_t>(text)) {
      out = *large;
    } else if (const auto real = parse_number<double>(text); real && std::isfinite(*real)) {
      out = *real;
    }
    return out.is_number();
  }

  std::string_view word() {
    return take(std::ranges::find_if_not(rest_, is_name_byte) - rest_.begin());
  }

  void skip_blanks() { take(std::ranges::find_if_not(rest_, is_blank) - rest_.begin()); }

  bool eat(std::string_view text) {
    skip_blanks();
    return rest_.starts_with(text) && !take(text.size()).empty();
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
};

}  // namespace

std::optional<json::value> parse_python_literal(std::string_view text) {
  PythonReader reader(text);
  json::value value;
  if (!reader.value(value, 1) || !reader.at_end()) return std::nullopt;
  return value;
}

std::optional<json::object> parse_python_keywords(std::string_view text) {
  json::object keywords;
  if (!PythonReader(text).keywords(keywords)) return std::nullopt;
  return keywords;
}

}  // namespace relight::text
