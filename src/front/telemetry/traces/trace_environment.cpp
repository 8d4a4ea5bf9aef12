#include "front/telemetry/traces/trace_environment.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "common/base/environment.h"
#include "common/base/logging/log.h"
#include "common/base/text.h"
#include "common/base/version.h"

namespace relight::engine {
namespace {

std::string without_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(" \t") + 1));
}

std::string keyword_in(const std::string& variable, std::string_view fallback) {
  const std::optional<std::string> value = environment_variable(variable);
  return lower_case(without_blanks(value ? *value : fallback));
}

double sampler_ratio() {
  const auto ratio = parse_whole<double>(keyword_in("OTEL_TRACES_SAMPLER_ARG", "1"));
  if (ratio && *ratio >= 0 && *ratio <= 1) return *ratio;
  log::warning("OTEL_TRACES_SAMPLER_ARG must be from 0 to 1, so it is taken as 1.");
  return 1;
}

}  // namespace

TraceSampler TraceSampler::from_environment() {
  if (keyword_in("OTEL_SDK_DISABLED", "") == "true") return {.follows_parent = false, .ratio = 0};
  constexpr std::string_view kParentBased = "parentbased_";
  std::string name = keyword_in("OTEL_TRACES_SAMPLER", "parentbased_always_on");
  const bool follows_parent = name.starts_with(kParentBased);
  if (follows_parent) name.erase(0, kParentBased.size());
  if (name == "always_on") return {.follows_parent = follows_parent, .ratio = 1};
  if (name == "always_off") return {.follows_parent = follows_parent, .ratio = 0};
  if (name == "traceidratio") return {.follows_parent = follows_parent, .ratio = sampler_ratio()};
  log::warning(
      "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, with or without "
      "parentbased_ in front, so it is taken as parentbased_always_on.");
  return {};
}

bool TraceSampler::samples(std::string_view trace_id, std::optional<bool> parent_is_sampled) const {
  if (follows_parent && parent_is_sampled) return *parent_is_sampled;
  uint64_t low_half = 0;
  for (const char byte : trace_id) low_half = low_half << 8 | static_cast<uint8_t>(byte);
  return ratio >= 1 || low_half < static_cast<uint64_t>(std::nearbyint(std::ldexp(ratio, 64)));
}

otlp::Pairs resource_from_environment(const std::string& service_name) {
  const std::string variable = "OTEL_RESOURCE_ATTRIBUTES";
  otlp::Pairs resource =
      parse_variable_pairs(environment_variable(variable).value_or(""), variable);
  if (environment_variable("OTEL_SERVICE_NAME") || resource["service.name"].empty()) {
    resource["service.name"] = service_name;
  }
  resource.emplace("service.version", version());
  return resource;
}

otlp::Pairs parse_variable_pairs(std::string_view list, std::string_view variable) {
  otlp::Pairs pairs;
  while (!list.empty()) {
    const std::string_view pair = list.substr(0, list.find(','));
    list.remove_prefix(std::min(pair.size() + 1, list.size()));
    const size_t equals = pair.find('=');
    const std::string name = without_blanks(pair.substr(0, equals));
    if (equals != std::string_view::npos && !name.empty()) {
      pairs[name] = percent_decode(without_blanks(pair.substr(equals + 1)));
    } else if (!name.empty()) {
      log::warning("An entry of {} is not name=value, and is left out.", variable);
    }
  }
  return pairs;
}

}  // namespace relight::engine
