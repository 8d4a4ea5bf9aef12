#pragma once

#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/base/result.h"
#include "front/text/bridge/bridge.h"

namespace relight::text {

// A compiled template, in the dialect of Jinja that transformers sets up. An error's message is a
// clause, for the caller to put in a sentence.
class Jinja {
 public:
  static Result<Jinja> compile(std::string_view source);

  // Its steps and its output are bounded in proportion to `variables`.
  Result<std::string> render(const json::value& variables) const;

 private:
  explicit Jinja(bridge::Template* handle) : handle_(handle) {}

  bridge::Handle<bridge::Template> handle_;
};

// As Python's json.dumps writes it, with `ensure_ascii` off. An error's message is a clause.
Result<std::string> dump_as_python(json::value value);

// Like parse_json, for a value that is to be rendered: its numbers will print as they are spelled
// here, whatever their size.
Result<json::value> parse_for_template(std::string_view source);

}  // namespace relight::text
