#include "front/telemetry/traces/otlp.h"

#include <gtest/gtest.h>

#include <string>

#include "common/base/base64.h"
#include "front/telemetry/traces/trace_environment.h"

namespace relight::engine::otlp {
namespace {

const std::string kIds = "-4142434445464748494a4b4c4d4e4f50-6162636465666768-";

TEST(Traceparent, GivesTheIdsAndWhetherToSample) {
  const Parent parent = parse_traceparent("00" + kIds + "01").value();
  EXPECT_EQ(parent.trace_id, "ABCDEFGHIJKLMNOP");
  EXPECT_EQ(parent.span_id, "abcdefgh");
  EXPECT_TRUE(parent.sampled);
  EXPECT_FALSE(parse_traceparent("00" + kIds + "02").value().sampled);
  EXPECT_TRUE(parse_traceparent("01" + kIds + "01-more"));
}

TEST(Traceparent, IsIgnoredUnlessValid) {
  for (const std::string& header :
       {std::string(), "00" + kIds, "00" + kIds + "0g", "00" + kIds + "01-more", "ff" + kIds + "01",
        "00-" + std::string(32, '0') + "-6162636465666768-01"}) {
    EXPECT_FALSE(parse_traceparent(header)) << header;
  }
}

TEST(TraceSampler, KeepsTheTracesThatPythonsSdkKeeps) {
  const auto trace = [](char ninth_byte) {
    return std::string(8, '\xff') + ninth_byte + "1234567";
  };
  const TraceSampler quarter{.follows_parent = false, .ratio = 0.25};
  EXPECT_TRUE(quarter.samples(trace('\x3f'), false));
  EXPECT_FALSE(quarter.samples(trace('\x40'), true));
  const TraceSampler under_parent{.ratio = 0};
  EXPECT_TRUE(under_parent.samples(trace('\0'), true));
  EXPECT_FALSE(under_parent.samples(trace('\0'), std::nullopt));
  EXPECT_TRUE(TraceSampler().samples(std::string(16, '\xff'), std::nullopt));
}

TEST(RetryDelay, IsReadFromEitherTrailerUnlessItIsMangled) {
  using namespace std::chrono_literals;
  const std::string info = "\x0a\x04\x08\x02\x10\x05";
  const std::string detail = "\x0a\x16x/google.rpc.RetryInfo\x12\x06" + info;
  EXPECT_EQ(retry_delay(to_base64("\x08\x0e\x1a\x20" + detail), ""), 2s + 5ns);
  EXPECT_EQ(retry_delay("", to_base64(info)), 2s + 5ns);
  EXPECT_FALSE(retry_delay("", ""));
  EXPECT_FALSE(retry_delay(to_base64("\x1a\x7f"), "?"));
}

}  // namespace
}  // namespace relight::engine::otlp
