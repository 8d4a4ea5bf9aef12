#pragma once

#include <boost/json/value.hpp>
#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace relight {

namespace json = boost::json;

inline constexpr int kMaxJsonDepth = 128;

// Fails, as an invalid request, on bad syntax, bad UTF-8 or nesting past kMaxJsonDepth.
Result<json::value> parse_json(std::string_view text);

// A text file that holds one object. Every failure is a configuration error that names the file.
// Python's `Infinity` and `NaN` are read as transformers 5 spells them: {"__float__": "NaN"}.
Result<json::object> parse_json_object(std::string_view text, std::string_view file);
Result<json::object> read_json_object(const std::filesystem::path& path);

// Always valid JSON, unlike Boost's own output: 0.7 is "0.7", a non-finite number is null, and bad
// UTF-8 becomes U+FFFD.
void append_json(std::string& out, const json::value& value);
void append_json_string(std::string& out, std::string_view text);
std::string to_json(const json::value& value);

}  // namespace relight
