#include "front/telemetry/traces/otlp.h"

#include <algorithm>
#include <boost/algorithm/hex.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "common/base/base64.h"
#include "common/base/overloaded.h"
#include "common/base/utf8.h"
#include "common/base/version.h"

namespace relight::engine::otlp {
namespace {

using protozero::pbf_writer;

// Field numbers, from opentelemetry/proto/trace/v1/trace.proto and common.proto.
namespace field {
constexpr int kResourceSpans = 1;
constexpr int kResource = 1, kScopeSpans = 2;
constexpr int kResourceAttributes = 1;
constexpr int kScope = 1, kSpans = 2;
constexpr int kScopeName = 1, kScopeVersion = 2;
constexpr int kTraceId = 1, kSpanId = 2, kParentId = 4, kName = 5, kKind = 6, kStart = 7, kEnd = 8,
              kAttributes = 9, kStatus = 15;
constexpr int kStatusCode = 3;
constexpr int kKey = 1, kValue = 2;
constexpr int kString = 1, kInt = 3, kDouble = 4;
// From google/rpc/status.proto and error_details.proto, and protobuf's Any and Duration.
constexpr int kDetails = 3, kTypeUrl = 1, kPacked = 2, kRetryDelay = 1, kSeconds = 1, kNanos = 2;
}  // namespace field

constexpr int kServerSpan = 2;
constexpr int kErrorStatus = 2;

void add_attribute(pbf_writer& message, int number, const Attribute& attribute) {
  pbf_writer pair(message, number);
  pair.add_string(field::kKey, to_valid_utf8(attribute.first));
  pbf_writer value(pair, field::kValue);
  std::visit(Overloaded{[&](const std::string& text) {
                          value.add_string(field::kString, to_valid_utf8(text));
                        },
                        [&](int64_t whole) { value.add_int64(field::kInt, whole); },
                        [&](double real) { value.add_double(field::kDouble, real); }},
             attribute.second);
}

uint64_t unix_nanoseconds(std::chrono::system_clock::time_point time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

void add_span(pbf_writer& scope_spans, const Span& span) {
  pbf_writer message(scope_spans, field::kSpans);
  message.add_bytes(field::kTraceId, span.trace_id);
  message.add_bytes(field::kSpanId, span.span_id);
  if (!span.parent_id.empty()) message.add_bytes(field::kParentId, span.parent_id);
  message.add_string(field::kName, span.name.data(), span.name.size());
  message.add_enum(field::kKind, kServerSpan);
  message.add_fixed64(field::kStart, unix_nanoseconds(span.start));
  message.add_fixed64(field::kEnd, unix_nanoseconds(span.end));
  for (const Attribute& attribute : span.attributes) {
    add_attribute(message, field::kAttributes, attribute);
  }
  if (span.failed) pbf_writer(message, field::kStatus).add_enum(field::kStatusCode, kErrorStatus);
}

// The next string or message with that number. Empty if there is none.
std::string next_bytes(protozero::pbf_reader& message, int number) {
  const bool found = message.next(number, protozero::pbf_wire_type::length_delimited);
  return found ? message.get_bytes() : std::string();
}

std::string bytes_in(const std::string& message, int number) {
  protozero::pbf_reader reader(message);
  return next_bytes(reader, number);
}

int64_t integer_in(const std::string& message, int number, int64_t most) {
  protozero::pbf_reader reader(message);
  if (!reader.next(number, protozero::pbf_wire_type::varint)) return 0;
  return std::clamp<int64_t>(reader.get_int64(), 0, most);
}

std::string retry_info_in(const std::string& status) {
  protozero::pbf_reader reader(status);
  for (std::string detail; !(detail = next_bytes(reader, field::kDetails)).empty();) {
    if (bytes_in(detail, field::kTypeUrl).ends_with("/google.rpc.RetryInfo")) {
      return bytes_in(detail, field::kPacked);
    }
  }
  return {};
}

}  // namespace

std::optional<Parent> parse_traceparent(std::string_view header) {
  constexpr std::string_view kShape = "vv-tttttttttttttttttttttttttttttttt-ssssssssssssssss-ff";
  // Later versions may add fields.
  const bool may_go_on =
      !header.starts_with("00") && header.size() > kShape.size() && header[kShape.size()] == '-';
  if ((header.size() != kShape.size() && !may_go_on) || header.starts_with("ff")) return {};
  for (size_t i = 0; i < kShape.size(); ++i) {
    const std::string_view allowed = kShape[i] == '-' ? "-" : "0123456789abcdef";
    if (allowed.find(header[i]) == std::string_view::npos) return {};
  }
  const auto bytes_of = [&](char part) {
    const size_t first = kShape.find(part);
    return boost::algorithm::unhex(
        std::string(header.substr(first, kShape.rfind(part) + 1 - first)));
  };
  Parent parent{.trace_id = bytes_of('t'),
                .span_id = bytes_of('s'),
                .sampled = (bytes_of('f').front() & 1) != 0};
  const auto is_zero = [](const std::string& id) {
    return id.find_first_not_of('\0') == std::string::npos;
  };
  if (is_zero(parent.trace_id) || is_zero(parent.span_id)) return {};
  return parent;
}

std::string encode(const Pairs& resource, std::span<const Span> spans) {
  std::string bytes;
  {
    pbf_writer request(bytes);
    pbf_writer resource_spans(request, field::kResourceSpans);
    {
      pbf_writer message(resource_spans, field::kResource);
      for (const auto& [name, value] : resource) {
        add_attribute(message, field::kResourceAttributes, {name, value});
      }
    }
    pbf_writer scope_spans(resource_spans, field::kScopeSpans);
    {
      pbf_writer scope(scope_spans, field::kScope);
      scope.add_string(field::kScopeName, "relight");
      scope.add_string(field::kScopeVersion, std::string(version()));
    }
    for (const Span& span : spans) add_span(scope_spans, span);
  }
  return bytes;
}

std::optional<std::chrono::nanoseconds> retry_delay(std::string_view status_details,
                                                    std::string_view retry_info) try {
  std::string info = retry_info_in(from_base64(status_details).value_or(""));
  if (info.empty()) info = from_base64(retry_info).value_or("");
  const std::string delay = bytes_in(info, field::kRetryDelay);
  if (delay.empty()) return std::nullopt;
  return std::chrono::seconds(integer_in(delay, field::kSeconds, 86400)) +
         std::chrono::nanoseconds(integer_in(delay, field::kNanos, 999'999'999));
} catch (const protozero::exception&) {
  return std::nullopt;
}

}  // namespace relight::engine::otlp
