#include "front/api/reading/constraint_fields.h"

namespace relight::api {
namespace {

using text::Constraint;

constexpr std::string_view kAnyObject = R"({"type":"object"})";

// Collects the constraint of one object's fields.
class Reader {
 public:
  Reader(Fields& fields, std::optional<Constraint>& constraint)
      : fields_(fields), constraint_(constraint) {}

  void set(std::string_view name, Constraint::Kind kind, std::string_view source) {
    if (constraint_) {
      fields_.fail(name, fmt::format("cannot be combined with '{}'", constraint_->param));
    }
    constraint_ = {.kind = kind, .source = std::string(source), .param = fields_.path_to(name)};
  }

  // JSON, or a string that holds it.
  void document(std::string_view name, Constraint::Kind kind) {
    const std::optional<json::value> value = fields_.get<json::value>(name);
    if (!value) return;
    if (value->is_string()) return set(name, kind, value->get_string());
    if (!value->is_object()) fields_.fail(name, "must be an object, or a string that holds one");
    set(name, kind, to_json(*value));
  }

  void pattern(std::string_view name, Constraint::Kind kind) {
    if (const auto source = fields_.get<std::string>(name)) set(name, kind, *source);
  }

  void choice(std::string_view name) {
    std::optional<Strings> choices = fields_.get<Strings>(name);
    if (!choices) return;
    if (choices->items.empty()) fields_.fail(name, "must not be empty");
    set(name, Constraint::Kind::kChoice, "");
    constraint_->choices = std::move(choices->items);
  }

  // The forms that structured_outputs and, after `prefix`, the old fields share.
  void common_forms(const std::string& prefix) {
    document(prefix + "json", Constraint::Kind::kJsonSchema);
    pattern(prefix + "regex", Constraint::Kind::kRegex);
    pattern(prefix + "grammar", Constraint::Kind::kGrammar);
    choice(prefix + "choice");
    document("structural_tag", Constraint::Kind::kStructuralTag);
  }

 private:
  Fields& fields_;
  std::optional<Constraint>& constraint_;
};

void read_response_format(Fields& body, std::optional<Constraint>& constraint) {
  constexpr std::string_view kName = "response_format";
  body.with(kName, [&](Fields& format) {
    format.require("type");
    const std::string type =
        format.one_of("type", {"text", "json_object", "json_schema", "structural_tag"});
    if (type == "json_object")
      Reader(body, constraint).set(kName, Constraint::Kind::kJsonSchema, kAnyObject);
    if (type == "structural_tag") {
      Reader(body, constraint)
          .set(kName, Constraint::Kind::kStructuralTag, to_json(*body.peek(kName)));
    }
    if (type != "json_schema") return;
    format.require("json_schema");
    format.with("json_schema", [&](Fields& wrapper) {
      wrapper.require("schema");
      Reader(wrapper, constraint).document("schema", Constraint::Kind::kJsonSchema);
    });
  });
}

}  // namespace

void read_constraint(Fields& body, std::optional<Constraint>& constraint) {
  read_response_format(body, constraint);
  Reader(body, constraint).common_forms("guided_");
  std::optional<std::string> whitespace = body.get<std::string>("guided_whitespace_pattern");
  bool compact = false;
  body.with("structured_outputs", [&](Fields& options) {
    Reader reader(options, constraint);
    reader.common_forms("");
    if (options.get("json_object", false))
      reader.set("json_object", Constraint::Kind::kJsonSchema, kAnyObject);
    compact = options.get("disable_any_whitespace", false);
    if (auto pattern = options.get<std::string>("whitespace_pattern")) whitespace = pattern;
    options.refuse({"disable_additional_properties"});
    if (!constraint) {
      body.fail("structured_outputs",
                "needs one of 'json', 'regex', 'choice', 'grammar', 'json_object' and "
                "'structural_tag'");
    }
  });
  if (!constraint) return;
  constraint->disable_any_whitespace = compact;
  constraint->whitespace_pattern = std::move(whitespace);
}

void read_flat_format(Fields& format, std::optional<Constraint>& constraint) {
  const std::string type = format.one_of("type", {"text", "json_object", "json_schema"});
  Reader reader(format, constraint);
  if (type == "json_object") reader.set("type", Constraint::Kind::kJsonSchema, kAnyObject);
  if (type == "text" || type == "json_object") return;
  format.require("schema");
  reader.document("schema", Constraint::Kind::kJsonSchema);
}

}  // namespace relight::api
