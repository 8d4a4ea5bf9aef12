#pragma once

// A command describes its flags as rows that bind names to variables. The same rows serve the
// command line, YAML, the environment, Python's keywords, --help and the reference page.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::options {

// What follows a flag on the command line.
enum class Shape : uint8_t {
  kSwitch,         // Nothing, or true or false. It has a --no- form.
  kValue,          // One word.
  kOptionalValue,  // One word, or nothing, which means true.
  kList,           // One word or more.
  kRepeated,       // One word, and repeats add up.
  kObject,         // JSON, whole or by dotted keys.
  kConfigFile,     // The path of a YAML file with more flags.
};

// A value as the user gave it: text from a command line, or typed from YAML or Python.
struct Given {
  std::string name;  // For messages: "--port", or "port in serve.yaml".
  json::value value;
  json::value typed;  // If the value is text in a YAML file: what YAML makes of that text.
};

struct Binding {
  Shape shape = Shape::kValue;
  std::string placeholder;   // For help: "N".
  std::string default_text;  // Empty if the help describes it.
  std::function<Result<void>(const Given&)> assign;
  // An empty variable or YAML value is given to `assign` as "", and does not count as unset.
  bool keeps_empty = false;
};

struct Flag {
  // Separated by spaces: "--long", "-short", "<positional>" and "$VARIABLE".
  std::string_view names;
  Binding binding;
  std::string_view help;
};

struct FlagGroup {
  std::string_view title;
  std::vector<Flag> flags;
  bool brief = false;  // Flags that only vLLM needs: listed by name, and only by --help=all.
};

// Of two flags with one name, the first is used. Values are assigned in the order of the rows.
struct Syntax {
  std::string_view usage;  // "relight chat [FLAGS]"
  std::string_view summary;
  std::vector<FlagGroup> groups;
  // If set, arguments that are not these flags are kept here, in order, instead of being refused.
  std::vector<std::string>* others = nullptr;
  // Flags by name, which beat even the arguments, and where they stand: " in entry 2 of models".
  json::object overrides;
  std::string place_of_overrides;
};

using Arguments = std::span<const std::string>;

// Assigns what the environment, then a config file, then the arguments give. False if it printed
// help instead.
Result<bool> parse_command_line(const Syntax& syntax, Arguments arguments);

// The same for flag names without their dashes: {"max_model_len": 4096}.
Result<void> parse_keywords(const Syntax& syntax, const json::object& keywords);

}  // namespace relight::options
