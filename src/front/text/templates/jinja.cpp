#include "front/text/templates/jinja.h"

#include "common/base/numeric.h"
#include "front/text/json_source.h"

namespace relight::text {
namespace {

// The fixed allowances cover templates that look back over all messages for each one.
constexpr uint64_t kSteps = 10'000'000;
constexpr uint64_t kStepsPerInputByte = 16;
constexpr size_t kOutputBytes = 4 * kMiB;
constexpr size_t kOutputBytesPerInputByte = 8;

// All but small integers go to the bridge as text, in the wrapper that its template.rs takes off.
std::string keep_spelling(std::string_view number) {
  constexpr size_t kDigitsThatFit = 18;
  const bool is_small_integer = number.size() <= kDigitsThatFit && number != "-0" &&
                                number.find_first_of(".eE") == std::string_view::npos;
  return is_small_integer ? std::string(number) : fmt::format(R"({{"\u0000number":"{}"}})", number);
}

}  // namespace

Result<Jinja> Jinja::compile(std::string_view source) {
  std::string reason;
  bridge::Template* handle =
      bridge::relight_template_new(bridge::text(source), bridge::into(reason));
  if (handle == nullptr) return invalid_request("", "{}", reason);
  return Jinja(handle);
}

Result<std::string> Jinja::render(const json::value& variables) const {
  const std::string input = to_json(variables);
  std::string output;
  std::string reason;
  if (!bridge::relight_template_render(handle_.get(), bridge::text(input),
                                       kSteps + kStepsPerInputByte * input.size(),
                                       kOutputBytes + kOutputBytesPerInputByte * input.size(),
                                       bridge::into(output), bridge::into(reason))) {
    return invalid_request("", "{}", reason);
  }
  return output;
}

Result<std::string> dump_as_python(json::value value) {
  static const Jinja printer = *Jinja::compile("{{ value | tojson }}");
  json::object variables;
  variables["value"] = std::move(value);
  return printer.render(std::move(variables));
}

Result<json::value> parse_for_template(std::string_view source) {
  json::value value = TRY(parse_json(source));
  const std::string spelled = rewrite_numbers(source, &keep_spelling);
  if (spelled.size() == source.size()) return value;
  return parse_json(spelled);
}

}  // namespace relight::text
