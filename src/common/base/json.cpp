#include "common/base/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/value_stack.hpp>
#include <charconv>
#include <cmath>
#include <iterator>

#include "common/base/files/file.h"
#include "common/base/utf8.h"

namespace relight {
namespace {

void append_double(std::string& out, double number) {
  if (!std::isfinite(number)) {
    out += "null";
    return;
  }
  const size_t start = out.size();
  fmt::format_to(std::back_inserter(out), "{}", number);
  if (out.find_first_of(".e", start) == std::string::npos) out += ".0";
}

// Python writes numbers that are not finite as bare words, which JSON does not have.
std::string with_python_floats_quoted(std::string_view text) {
  constexpr std::string_view kWords[] = {"Infinity", "-Infinity", "NaN"};
  std::string quoted;
  bool in_string = false;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(
        kWords, [&](std::string_view it) { return !in_string && text.starts_with(it); });
    if (word != std::end(kWords)) {
      quoted += fmt::format(R"({{"__float__":"{}"}})", *word);
      text.remove_prefix(word->size());
      continue;
    }
    if (text[0] == '"') in_string = !in_string;
    const std::string_view next = text.substr(0, text[0] == '\\' ? 2 : 1);
    quoted += next;
    text.remove_prefix(next.size());
  }
  return quoted;
}

// Builds a value as Boost's own parser does, but for doubles, whose last digit that one gets wrong.
struct ExactBuilder {
  using Failure = boost::system::error_code;
  using Text = json::string_view;

  static constexpr size_t max_object_size = json::object::max_size();
  static constexpr size_t max_array_size = json::array::max_size();
  static constexpr size_t max_key_size = json::string::max_size();
  static constexpr size_t max_string_size = json::string::max_size();

  bool on_document_begin(Failure&) { return stack.reset(), true; }
  bool on_document_end(Failure&) { return true; }
  bool on_object_begin(Failure&) { return true; }
  bool on_object_end(size_t size, Failure&) { return stack.push_object(size), true; }
  bool on_array_begin(Failure&) { return true; }
  bool on_array_end(size_t size, Failure&) { return stack.push_array(size), true; }
  bool on_key_part(Text text, size_t, Failure&) { return stack.push_chars(text), true; }
  bool on_key(Text text, size_t, Failure&) { return stack.push_key(text), true; }
  bool on_string_part(Text text, size_t, Failure&) { return stack.push_chars(text), true; }
  bool on_string(Text text, size_t, Failure&) { return stack.push_string(text), true; }
  bool on_number_part(Text, Failure&) { return true; }  // The text comes in one piece.
  bool on_int64(int64_t number, Text, Failure&) { return stack.push_int64(number), true; }
  bool on_uint64(uint64_t number, Text, Failure&) { return stack.push_uint64(number), true; }
  bool on_bool(bool value, Failure&) { return stack.push_bool(value), true; }
  bool on_null(Failure&) { return stack.push_null(), true; }
  bool on_comment_part(Text, Failure&) { return true; }
  bool on_comment(Text, Failure&) { return true; }

  // Out of range, the number stays Boost's zero or infinity.
  bool on_double(double number, Text text, Failure&) {
    std::from_chars(text.data(), text.data() + text.size(), number);
    return stack.push_double(number), true;
  }

  json::value_stack stack;
};

}  // namespace

Result<json::value> parse_json(std::string_view text) {
  json::parse_options options;
  options.max_depth = kMaxJsonDepth;
  json::basic_parser<ExactBuilder> parser(options);
  boost::system::error_code failure;
  const size_t parsed = parser.write_some(false, text.data(), text.size(), failure);
  if (!failure && parsed < text.size()) failure = json::error::extra_data;
  if (!failure) return parser.handler().stack.release();
  if (text.find('\n') == std::string_view::npos) {
    return invalid_request("", "Invalid JSON at byte {}: {}.", parsed, failure.message());
  }
  const auto line = 1 + std::ranges::count(text.substr(0, parsed), '\n');
  return invalid_request("", "Invalid JSON on line {}, at byte {}: {}.", line, parsed,
                         failure.message());
}

Result<json::object> parse_json_object(std::string_view text, std::string_view file) {
  Result<json::value> value = parse_json(text);
  if (!value) value = parse_json(with_python_floats_quoted(text));
  if (!value) return configuration_error("{}: {}", file, value.error().message);
  if (!value->is_object()) return configuration_error("{} is not a JSON object.", file);
  return std::move(value->get_object());
}

Result<json::object> read_json_object(const std::filesystem::path& path) {
  const Result<std::string> text = read_text_file(path);
  if (!text) return configuration_error("{}", text.error().message);
  return parse_json_object(*text, path.native());
}

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  for (const char c : to_valid_utf8(text)) {
    if (c == '"' || c == '\\') {
      out += '\\';
      out += c;
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20) {
      fmt::format_to(std::back_inserter(out), "\\u{:04x}", c);
    } else {
      out += c;
    }
  }
  out += '"';
}

void append_json(std::string& out, const json::value& value) {
  const char* separator = "";
  switch (value.kind()) {
    case json::kind::null:
      out += "null";
      break;
    case json::kind::bool_:
      out += value.get_bool() ? "true" : "false";
      break;
    case json::kind::int64:
      out += std::to_string(value.get_int64());
      break;
    case json::kind::uint64:
      out += std::to_string(value.get_uint64());
      break;
    case json::kind::double_:
      append_double(out, value.get_double());
      break;
    case json::kind::string:
      append_json_string(out, value.get_string());
      break;
    case json::kind::array:
      out += '[';
      for (const json::value& item : value.get_array()) {
        out += std::exchange(separator, ",");
        append_json(out, item);
      }
      out += ']';
      break;
    case json::kind::object:
      out += '{';
      for (const auto& member : value.get_object()) {
        out += std::exchange(separator, ",");
        append_json_string(out, member.key());
        out += ':';
        append_json(out, member.value());
      }
      out += '}';
      break;
  }
}

std::string to_json(const json::value& value) {
  std::string out;
  append_json(out, value);
  return out;
}

}  // namespace relight
