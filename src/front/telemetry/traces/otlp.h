#pragma once

// OpenTelemetry's trace messages, as far as one span a request needs them.

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace relight::engine::otlp {

// Ids are raw bytes: 16 for a trace and 8 for a span.
struct Parent {
  std::string trace_id;
  std::string span_id;
  bool sampled = true;
};

// Nothing unless it is a valid W3C `traceparent`.
std::optional<Parent> parse_traceparent(std::string_view header);

using Attribute = std::pair<std::string_view, std::variant<std::string, int64_t, double>>;

using Pairs = std::map<std::string, std::string>;

struct Span {
  std::string trace_id;
  std::string span_id;
  std::string parent_id;  // Empty for a root.
  std::string_view name;
  std::chrono::system_clock::time_point start;
  std::chrono::system_clock::time_point end;
  std::vector<Attribute> attributes;
  bool failed = false;
};

// An ExportTraceServiceRequest of server spans.
std::string encode(const Pairs& resource, std::span<const Span> spans);

// How long a gRPC collector asks to be left alone, from two trailers in base64: its status's
// details, where the specification puts a RetryInfo, and the bare one that Python's SDK looks for.
std::optional<std::chrono::nanoseconds> retry_delay(std::string_view status_details,
                                                    std::string_view retry_info);

}  // namespace relight::engine::otlp
