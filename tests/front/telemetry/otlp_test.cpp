#include "front/telemetry/otlp.h"

#include <gtest/gtest.h>

#include <string>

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

}  // namespace
}  // namespace relight::engine::otlp
