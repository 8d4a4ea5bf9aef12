#include "front/text/grammars/structural_tag.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "front/text/grammars/gbnf.h"
#include "front/text/grammars/lark.h"
#include "front/text/json_fields.h"

namespace relight::text {
namespace {

// The string that follows a format, which is how free text knows where to stop. It is empty at the
// end of the reply, and absent where what follows is no fixed string.
using Ending = std::optional<std::string_view>;

Result<std::string_view> string_field(const json::value& format, std::string_view key) {
  const json::value& value = field(format, key);
  if (!value.is_string()) return invalid_request("", "'{}' must be a string", key);
  return string_or_empty(value);
}

Result<const json::array*> list_field(const json::value& format, std::string_view key) {
  const json::array& list = array_or_empty(field(format, key));
  if (list.empty()) return invalid_request("", "'{}' must be a list, and not empty", key);
  return &list;
}

void add_option(std::string& options, const std::string& option) {
  options += (options.empty() ? "" : " | ") + option;
}

// Each method gives an expression for a format and its ending.
class TagWriter {
 public:
  explicit TagWriter(std::string_view whitespace) : whitespace_(whitespace) {}

  Result<std::string> write(const json::value& root) && {
    const json::value& format = field(root, "format");
    const std::string start =
        TRY(format.is_null() ? triggered(root, "structures", "") : expression(format, ""));
    return "start: " + start + "\nTEXT: /(?s:.*)/\n" + rules_;
  }

 private:
  Result<std::string> expression(const json::value& format, Ending ending) {
    const std::string_view type = TRY(string_field(format, "type"));
    if (!array_or_empty(field(format, "excludes")).empty()) {
      return invalid_request("", "'excludes' is not supported");
    }
    if (type == "any_text") return free_text(ending);
    if (type == "triggered_tags") return triggered(format, "tags", ending);
    if (type == "sequence") return sequence(*TRY(list_field(format, "elements")), ending);
    if (type == "or") {
      std::string options;
      for (const json::value& element : *TRY(list_field(format, "elements"))) {
        add_option(options, TRY(expression(element, ending)));
      }
      return rule(options);
    }
    return TRY(closed_expression(type, format)) + " " + lark_literal(ending.value_or(""));
  }

  // The formats that need no ending.
  Result<std::string> closed_expression(std::string_view type, const json::value& format) {
    if (type == "const_string") return lark_literal(TRY(string_field(format, "value")));
    if (type == "regex") return lark_regex(TRY(string_field(format, "pattern")));
    if (type == "tag") return tag(format, 0);
    if (type == "tags_with_separator") return separated(format);
    if (type == "grammar") {
      return "%lark {\n" + TRY(gbnf_to_lark(TRY(string_field(format, "grammar")))) + "}";
    }
    if (type != "json_schema") return invalid_request("", "the format '{}' is not supported", type);
    const std::string_view style = string_or_empty(field(format, "style"));
    if (!style.empty() && style != "json") {
      return invalid_request("", "the style '{}' is not supported", style);
    }
    return lark_schema(field(format, "json_schema"), whitespace_);
  }

  Result<std::string> sequence(const json::array& elements, Ending ending) {
    std::string text;
    for (size_t i = 0; i < elements.size(); ++i) {
      const json::value& element = elements[i];
      Ending next;
      if (i + 1 < elements.size() && field(elements[i + 1], "type") == "const_string") {
        const std::string_view value = TRY(string_field(elements[i + 1], "value"));
        if (!value.empty()) next = value, ++i;
      }
      const bool is_last = i + 1 == elements.size();
      text += " " + TRY(expression(element, is_last && !next ? ending : next));
      if (is_last && next) text += " " + lark_literal(ending.value_or(""));
    }
    return text;
  }

  // Without the first `matched` bytes of its beginning.
  Result<std::string> tag(const json::value& format, size_t matched) {
    const std::string begin = lark_literal(TRY(string_field(format, "begin")).substr(matched));
    const std::string_view end = TRY(string_field(format, "end"));
    const json::value& content = field(format, "content");
    if (content.is_null()) {
      return rule(begin + " " + TRY(lark_schema(field(format, "schema"), whitespace_)) + " " +
                  lark_literal(end));
    }
    return rule(begin + " " + TRY(expression(content, end.empty() ? Ending() : end)));
  }

  Result<std::string> separated(const json::value& format) {
    std::string options;
    for (const json::value& each : *TRY(list_field(format, "tags"))) {
      add_option(options, TRY(tag(each, 0)));
    }
    const std::string one = rule(options);
    std::string text = one;
    if (!bool_or(field(format, "stop_after_first"), false)) {
      text += " (" + lark_literal(TRY(string_field(format, "separator"))) + " " + one + ")*";
    }
    return bool_or(field(format, "at_least_one"), false) ? text : "(" + text + ")?";
  }

  Result<std::string> triggered(const json::value& format, std::string_view key, Ending ending) {
    const json::array& triggers = *TRY(list_field(format, "triggers"));
    std::string at_once;
    std::string after_text;
    for (const json::value& each : *TRY(list_field(format, key))) {
      const std::string_view begin = TRY(string_field(each, "begin"));
      std::optional<std::string_view> trigger;
      for (const json::value& candidate : triggers) {
        const std::string_view text = string_or_empty(candidate);
        if (text.empty()) return invalid_request("", "a trigger must be a string, and not empty");
        if (begin.starts_with(text) && (!trigger || text.size() < trigger->size())) trigger = text;
      }
      if (!trigger) return invalid_request("", "no trigger starts the tag '{}'", begin);
      const std::string rest = TRY(tag(each, trigger->size()));
      add_option(at_once, lark_literal(*trigger) + " " + rest);
      add_option(after_text, TRY(free_text(trigger)) + " " + rest);
    }
    const std::string first = bool_or(field(format, "at_least_one"), false) ? rule(at_once) : "";
    if (!bool_or(field(format, "stop_after_first"), false)) {
      return first + " " + rule(after_text) + "* " + TRY(free_text(ending));
    }
    const std::string end = " " + lark_literal(ending.value_or(""));
    if (!first.empty()) return first + end;
    return rule(rule(after_text) + end + " | " + TRY(free_text(ending)));
  }

  Result<std::string> free_text(Ending ending) {
    if (!ending) {
      return invalid_request("", "free text must end at a fixed string, or with the reply");
    }
    if (ending->empty()) return std::string("TEXT");
    return rule("TEXT " + lark_literal(*ending), "[lazy]");
  }

  std::string rule(const std::string& body, std::string_view attributes = "") {
    std::string name = fmt::format("part_{}", count_++);
    rules_ += fmt::format("{}{}: {}\n", name, attributes, body);
    return name;
  }

  std::string_view whitespace_;
  std::string rules_;
  size_t count_ = 0;
};

}  // namespace

Result<std::string> structural_tag_to_lark(const json::value& tag, std::string_view whitespace) {
  return TagWriter(whitespace).write(tag);
}

}  // namespace relight::text
