#include "common/base/text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <string>

#include "common/base/files/file.h"
#include "common/base/json.h"
#include "common/base/logging/log.h"
#include "common/base/utf8.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight {
namespace {

TEST(PercentEscapes, AreUndoneOnlyIfWhole) {
  EXPECT_EQ(percent_decode("a%2Fb%c3%A9%25"), "a/bé%");
  EXPECT_EQ(percent_decode("%4z%-1%%41%4"), "%4z%-1%A%4");
}

TEST(Utf8, ReplacesEachBrokenSequenceAsPythonDoes) {
  EXPECT_EQ(to_valid_utf8("é€😀"), "é€😀");
  EXPECT_EQ(to_valid_utf8("a\xf0\x9f\x98z"), "a\ufffdz");
  EXPECT_EQ(to_valid_utf8("\xc0\xaf"), "\ufffd\ufffd");
  EXPECT_EQ(to_valid_utf8("\xed\xa0\x80"), "\ufffd\ufffd\ufffd");
}

TEST(Json, WritesOnlyValidJson) {
  EXPECT_EQ(to_json(json::array{0.7, 2.0, -INFINITY, "a\"\n\x01\xff"}),
            "[0.7,2.0,null,\"a\\\"\\n\\u0001\ufffd\"]");
}

TEST(Json, ReadsTheLastDigitOfADouble) {
  const std::string text = "[0.9238795325112867,-2.2250738585072014e-308,1.7976931348623157e+308]";
  EXPECT_EQ(to_json(must(parse_json(text))), text);
}

TEST(Json, SaysWhereItIsWrong) {
  EXPECT_TRUE(fails_with(parse_json("{} 1"), "byte 3: extra data"));
  EXPECT_TRUE(fails_with(parse_json("{\n\"a\": 1,\n}"), "line 3"));
  EXPECT_TRUE(fails_with(parse_json(std::string(100000, '[')), "too deep"));
}

TEST(Files, ReadAsEditorsSaveThem) {
  const TempFolder folder;
  EXPECT_EQ(must(read_text_file(folder.write("a", "\xef\xbb\xbfone\r\ntwo\r"))), "one\ntwo\r");
  EXPECT_TRUE(fails_with(read_json_object(folder.write("b.json", "[]")), "b.json is not a JSON"));
  EXPECT_TRUE(fails_with(read_file(folder.path() / "absent"), "absent"));
}

TEST(Log, TextCannotForgeALine) {
  testing::internal::CaptureStderr();
  log::info("Request {}", "a\nERROR \x1b[2J");
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::EndsWith(" Request a\\x0aERROR \\x1b[2J\n"));
}

}  // namespace
}  // namespace relight
