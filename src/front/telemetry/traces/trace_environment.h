#pragma once

// What OpenTelemetry's variables say of which spans to send, and of who sends them. As its
// specification asks, a value that makes no sense costs a warning and stops nothing.

#include <optional>
#include <string>
#include <string_view>

#include "front/telemetry/traces/otlp.h"

namespace relight::engine {

struct TraceSampler {
  bool follows_parent = true;
  double ratio = 1;  // Of the traces that no parent decides.

  // OTEL_TRACES_SAMPLER, OTEL_TRACES_SAMPLER_ARG and OTEL_SDK_DISABLED.
  static TraceSampler from_environment();

  // By the trace's id, as Python's SDK decides, so that services keep the same traces.
  bool samples(std::string_view trace_id, std::optional<bool> parent_is_sampled) const;
};

// OTEL_RESOURCE_ATTRIBUTES, with a service.name.
otlp::Pairs resource_from_environment(const std::string& service_name);

// "name=value,name=value", with percent escapes in the values.
otlp::Pairs parse_variable_pairs(std::string_view list, std::string_view variable);

}  // namespace relight::engine
