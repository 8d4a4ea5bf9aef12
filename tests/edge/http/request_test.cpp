#include "edge/http/request.h"

#include <gtest/gtest.h>

namespace relight::http {
namespace {

// The refusal's status, or 0.
int feed(RequestParser& parser, std::string_view bytes, size_t read_size, std::string& input) {
  for (size_t start = 0; start < bytes.size(); start += read_size) {
    input += bytes.substr(start, read_size);
    for (int pass = 0; pass < 2; ++pass) {  // It pauses after the head.
      if (const auto refusal = parser.feed(input)) return refusal->status;
    }
  }
  return 0;
}

TEST(RequestParser, ReadsAChunkedBodyHoweverItArrivesAndLeavesTheNextRequest) {
  const std::string_view bytes =
      "\r\nPOST http://host/a%2Fb%zz?key=1 HTTP/1.1\r\nTransfer-Encoding: Chunked\r\nX-A: b\r\n\r\n"
      "2\r\nHe\r\n3;x=y\r\nllo\r\n0\r\nAuthorization: late\r\n\r\nGET /";
  for (size_t read_size = 1; read_size <= bytes.size(); ++read_size) {
    RequestParser parser(5);
    std::string input;
    ASSERT_EQ(feed(parser, bytes, read_size, input), 0) << read_size;
    ASSERT_TRUE(parser.is_done());
    const Request& request = parser.request();
    EXPECT_EQ(request.path, "/a/b%zz");
    EXPECT_EQ(request.header("x-a"), "b");
    EXPECT_EQ(request.header("authorization"), "");
    EXPECT_EQ(request.body, "Hello");
    EXPECT_TRUE(request.keep_alive);
    EXPECT_EQ(input, "GET /");
  }
}

TEST(RequestParser, RefusesWhatIsMalformedAmbiguousOrTooLarge) {
  const std::string post = "POST / HTTP/1.1\r\n";
  const std::string chunked = post + "Transfer-Encoding: chunked\r\n\r\n";
  std::string many_headers = post;
  while (many_headers.size() <= kMaxHeadBytes) many_headers += "A: b\r\n";
  const std::pair<std::string, int> cases[] = {
      {"\x16\x03\x01 hello\r\n\r\n", 400},
      {post + "Content-Length: -1\r\n\r\n", 400},
      {post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400},
      {post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
      {post + "Transfer-Encoding: gzip\r\n\r\n", 400},
      {post + "Content-Length: 6\r\n\r\n", 413},
      {chunked + "3\r\nabc\r\n3\r\nabc\r\n", 413},
      {chunked + "1;" + std::string(2 * kMaxHeadBytes, 'a'), 431},
      {post + "A: " + std::string(2 * kMaxHeadBytes, 'a'), 431},
      {many_headers + "\r\n", 431}};
  for (const auto& [bytes, status] : cases) {
    RequestParser parser(5);
    std::string input;
    EXPECT_EQ(feed(parser, bytes, 1000, input), status) << bytes.substr(0, 80);
  }
}

}  // namespace
}  // namespace relight::http
