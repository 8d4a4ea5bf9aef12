#include "common/client/event_stream.h"

#include <vector>

#include "common/client/http.h"
#include "tests/support/results.h"

namespace relight::client {
namespace {

using Events = std::vector<std::string>;

Events read_in_pieces(std::string_view bytes, size_t piece_size) {
  Events events;
  EventStream stream;
  for (size_t at = 0; at < bytes.size(); at += piece_size) {
    must(stream.feed(bytes.substr(at, piece_size), [&](std::string_view data) -> Result<void> {
      events.emplace_back(data);
      return {};
    }));
  }
  return events;
}

TEST(EventStream, ReadsTheSameEventsHoweverTheBytesAreSplit) {
  constexpr std::string_view kBytes =
      ": a comment\n\n"
      "data: one\n\n"
      "event: named\r\ndata:two\r\ndata:  lines\r\n\r\n"
      "data:\n\n"
      "data: cut short\n";
  for (size_t piece_size = 1; piece_size <= kBytes.size(); ++piece_size) {
    EXPECT_EQ(read_in_pieces(kBytes, piece_size), (Events{"one", "two\n lines", ""})) << piece_size;
  }
}

TEST(EventStream, StopsAtTheReadersError) {
  int events = 0;
  const auto refuse = [&](std::string_view) -> Result<void> {
    ++events;
    return Error{.message = "enough"};
  };
  EXPECT_TRUE(fails_with(EventStream().feed("data: 1\n\ndata: 2\n\n", refuse), "enough"));
  EXPECT_EQ(events, 1);
}

TEST(EscapePath, KeepsOnlySlashesAndPlainCharacters) {
  EXPECT_EQ(escape_path("a-b/c d?#%é.json"), "a-b/c%20d%3F%23%25%C3%A9.json");
}

}  // namespace
}  // namespace relight::client
