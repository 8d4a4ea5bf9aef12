#include "front/text/stop_strings.h"

#include <gtest/gtest.h>

#include <random>

namespace relight::text {
namespace {

StopStrings::Scan search_whole(const std::string& text, const std::vector<std::string>& stops,
                               bool include) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (const std::string& stop : stops) {
      if (!text.substr(0, end).ends_with(stop)) continue;
      return {text.substr(0, include ? end : end - stop.size()), stop};
    }
  }
  return {text};
}

TEST(StopStrings, AnySplitFindsWhatASearchOfTheWholeFinds) {
  std::mt19937 random(3);
  const auto word = [&](size_t length) {
    std::string text;
    while (text.size() < length) text += "aab"[random() % 3];
    return text;
  };
  for (int round = 0; round < 3000; ++round) {
    const std::vector<std::string> stops = {word(2 + random() % 6), word(2 + random() % 6)};
    const bool include = round % 2 == 0;
    const std::string text = word(24);

    StopStrings matcher(stops, include);
    StopStrings::Scan streamed;
    for (size_t at = 0, length = 0; at < text.size() && !streamed.stop; at += length) {
      length = random() % 4;
      const StopStrings::Scan scan = matcher.feed(text.substr(at, length));
      streamed = {streamed.text + scan.text, scan.stop};
    }
    streamed.text += matcher.flush();

    const StopStrings::Scan whole = search_whole(text, stops, include);
    ASSERT_EQ(streamed.text, whole.text) << round;
    ASSERT_EQ(streamed.stop, whole.stop) << round;
  }
}

TEST(StopStrings, HoldsBackOnlyWhatMayBecomeAStop) {
  StopStrings matcher({"é, then"}, false);
  EXPECT_EQ(matcher.feed("café").text, "caf");
  EXPECT_EQ(matcher.feed(", t").text, "");
  EXPECT_EQ(matcher.feed("è").text, "é, tè");
}

TEST(StopStrings, AMatchThatEndsTooEarlyIsPassedOver) {
  StopStrings matcher({"ab"}, false);
  const StopStrings::Scan early = matcher.feed("1ab2a", false);
  EXPECT_EQ(early.text, "1ab2");
  EXPECT_FALSE(early.stop);
  const StopStrings::Scan late = matcher.feed("b3");
  EXPECT_EQ(late.text, "");
  EXPECT_EQ(late.stop, "ab");
}

}  // namespace
}  // namespace relight::text
