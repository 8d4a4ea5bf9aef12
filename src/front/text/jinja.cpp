#include "front/text/jinja.h"

#include "common/base/numeric.h"

namespace relight::text {
namespace {

// The fixed allowances cover templates that look back over all messages for each one.
constexpr uint64_t kSteps = 10'000'000;
constexpr uint64_t kStepsPerInputByte = 16;
constexpr size_t kOutputBytes = 4 * kMiB;
constexpr size_t kOutputBytesPerInputByte = 8;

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

}  // namespace relight::text
