#include "front/api/anthropic/signature.h"

#include "common/base/base64.h"

namespace relight::api {
namespace {

constexpr std::string_view kSignatureMark = "relight thinking:";

}  // namespace

std::string signature_holding(std::string_view thinking) {
  return to_base64(std::string(kSignatureMark).append(thinking));
}

std::string thinking_held_by(std::string_view signature) {
  const std::string bytes = from_base64(signature).value_or("");
  return bytes.starts_with(kSignatureMark) ? bytes.substr(kSignatureMark.size()) : std::string();
}

}  // namespace relight::api
