// The guards on fetching. A stub resolves every name and routes every connection to the mock. Each
// URL also names this machine and the mock's port, so a guard that failed would reach nothing else.

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <map>
#include <thread>

#include "common/base/check.h"
#include "common/base/unique_fd.h"
#include "front/pictures/sources.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::pictures {
namespace {

using Texts = std::vector<std::string>;

// Answers GET /to/URL with a redirect there, /silent with nothing, and all else as its path says.
class MockHost {
 public:
  MockHost() {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    auto* named = reinterpret_cast<sockaddr*>(&address);
    RELIGHT_CHECK(::bind(listener_.get(), named, size) == 0 && ::listen(listener_.get(), 8) == 0 &&
                  ::getsockname(listener_.get(), named, &size) == 0);
    port_ = ntohs(address.sin_port);
    thread_ = std::thread([this] {
      while (UniqueFd client{::accept(listener_.get(), nullptr, nullptr)}) answer(client.get());
    });
  }
  ~MockHost() {
    ::shutdown(listener_.get(), SHUT_RDWR);
    thread_.join();
  }

  client::SocketAddress endpoint() const { return {"127.0.0.1", port_}; }

 private:
  static void answer(int client) {
    std::array<char, 4096> bytes{};
    if (::read(client, bytes.data(), bytes.size() - 1) < 5) return;
    const std::string_view asked(bytes.data() + 4);
    const std::string_view path = asked.substr(0, asked.find(' '));
    std::string reply = "200 OK\r\nContent-Length: 7\r\n\r\npicture";
    if (path == "/silent") return void(::read(client, bytes.data(), 1) > 0);
    if (path == "/missing") reply = "404 Not Found\r\nContent-Length: 6\r\n\r\nsecret";
    if (path == "/unsized") reply = "200 OK\r\n\r\n" + std::string(2000, 'x');
    if (path == "/promised") reply = "200 OK\r\nContent-Length: 2000\r\n\r\nx";
    if (path == "/loop" || path.starts_with("/to/")) {
      reply = fmt::format("302 Found\r\nLocation: {}\r\nContent-Length: 0\r\n\r\n",
                          path == "/loop" ? path : path.substr(4));
    }
    reply.insert(0, "HTTP/1.0 ");
    ::send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
  }

  UniqueFd listener_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  uint16_t port_ = 0;
  std::thread thread_;
};

class Fetching : public testing::Test {
 protected:
  Result<std::string> read(std::string url) {
    for (size_t at = url.find(":PORT"); at != std::string::npos; at = url.find(":PORT")) {
      url.replace(at + 1, 4, std::to_string(mock.endpoint().port));
    }
    const auto resolve = [&](const std::string& host) {
      looked_up.push_back(host);
      return hosts.contains(host) ? hosts.at(host) : Texts{host};
    };
    const auto route = [&](const client::SocketAddress& wanted) {
      reached.push_back(wanted.address);
      return mock.endpoint();
    };
    return read_url(url, settings, Fetcher(settings, {resolve, route}), [&](int64_t bytes) {
      metered += bytes;
      return Result<void>();
    });
  }

  // None of these is ever connected to.
  std::map<std::string, Texts> hosts = {{"open.localhost", {"11.1.1.1"}},
                                        {"other.localhost", {"2600::1"}},
                                        {"inner.localhost", {"10.0.0.7"}},
                                        {"both.localhost", {"11.1.1.1", "10.0.0.7"}},
                                        {"unknown.localhost", {}}};
  options::PictureSettings settings;
  MockHost mock;
  Texts looked_up;
  Texts reached;
  int64_t metered = 0;
};

TEST(Addresses, OnlyThoseOfTheOpenInternetArePublic) {
  for (const char* address : {"11.1.1.1", "100.63.0.1", "100.128.0.1", "172.15.0.1", "172.32.0.1",
                              "223.255.0.1", "2600::1", "2001:200::1", "64:ff9b::b01:101"}) {
    EXPECT_TRUE(is_public_address(address)) << address;
  }
  for (const char* address : {"0.0.0.0",
                              "10.0.0.7",
                              "100.64.0.7",
                              "127.9.9.9",
                              "169.254.0.7",
                              "172.31.0.7",
                              "192.0.0.7",
                              "192.168.0.7",
                              "198.19.0.7",
                              "224.0.0.7",
                              "255.255.255.255",
                              "::",
                              "::1",
                              "::ffff:10.0.0.7",
                              "::ffff:11.1.1.1",
                              "64:ff9b::a00:7",
                              "2002:a00:7::",
                              "2001::7",
                              "fd00::7",
                              "fe80::7",
                              "fe80::7%eth0",
                              "ff02::7",
                              "",
                              "open.localhost"}) {
    EXPECT_FALSE(is_public_address(address)) << address;
  }
}

TEST_F(Fetching, ConnectsToTheAddressThatItChecked) {
  EXPECT_EQ(must(read("HTTP://Open.Localhost:PORT/to/http://other.localhost:PORT/to//cat.png")),
            "picture");
  EXPECT_EQ(looked_up, (Texts{"open.localhost", "other.localhost", "other.localhost"}));
  EXPECT_EQ(reached, (Texts{"11.1.1.1", "2600::1", "2600::1"}));
  EXPECT_EQ(metered, 7);
}

TEST_F(Fetching, NoSpellingOfAPrivateHostIsReached) {
  for (const char* host :
       {"inner.localhost:PORT", "both.localhost:PORT", "unknown.localhost:PORT", "127.0.0.1:PORT",
        "0x7f000001:PORT", "[::ffff:127.0.0.1]:PORT", "open.localhost:PORT@inner.localhost:PORT",
        "open.localhost:PORT\\@inner.localhost:PORT", "inner.localhost:PORT#@open.localhost:PORT",
        "inner.localhost:PORT?@open.localhost:PORT"}) {
    EXPECT_FALSE(read(fmt::format("http://{}/", host))) << host;
  }
  EXPECT_TRUE(
      fails_with(read("http://inner.localhost:PORT/"), "inner.localhost is not a public host"));
  EXPECT_TRUE(fails_with(read("ftp://open.localhost:PORT/"), "must start with"));
  EXPECT_EQ(reached, Texts());
}

TEST_F(Fetching, EachRedirectIsChecked) {
  EXPECT_TRUE(fails_with(read("http://open.localhost:PORT/to/http://inner.localhost:PORT/"),
                         "not a public host"));
  EXPECT_TRUE(fails_with(read("http://open.localhost:PORT/to/ftp://open.localhost:PORT/"),
                         "no http or https URL"));
  EXPECT_EQ(reached, (Texts{"11.1.1.1", "11.1.1.1"}));
  EXPECT_TRUE(fails_with(read("http://open.localhost:PORT/loop"), "redirects more than 5 times"));
  settings.follow_redirects = false;
  EXPECT_TRUE(fails_with(read("http://open.localhost:PORT/to//cat.png"), "status 302"));
}

TEST_F(Fetching, NamedHostsMayBePrivateAndAreTheOnlyOnes) {
  settings.allowed_media_domains = {"Inner.localhost"};
  EXPECT_EQ(must(read("http://inner.localhost:PORT/cat.png")), "picture");
  for (const char* url : {"http://open.localhost:PORT/", "http://x.inner.localhost:PORT/",
                          "http://inner.localhost.open.localhost:PORT/",
                          "http://inner.localhost:PORT/to/http://open.localhost:PORT/"}) {
    EXPECT_TRUE(fails_with(read(url), "not among --allowed-media-domains")) << url;
  }
  EXPECT_EQ(reached, (Texts{"10.0.0.7", "10.0.0.7"}));
}

TEST_F(Fetching, IsBoundedInBytesAndTime) {
  settings.max_picture_bytes = 1000;
  EXPECT_TRUE(fails_with(read("http://open.localhost:PORT/unsized"), "more than 1000 bytes"));
  EXPECT_TRUE(fails_with(read("http://open.localhost:PORT/promised"), "more than 1000 bytes"));
  EXPECT_EQ(read("http://open.localhost:PORT/missing").error().message,
            "open.localhost answered with status 404");
  settings.fetch_timeout = std::chrono::milliseconds(50);
  EXPECT_TRUE(fails_with(read("http://open.localhost:PORT/silent"), "within 0.05 s"));
}

TEST_F(Fetching, FilesMustLieUnderTheAllowedFolder) {
  const TempFolder folder;
  const std::string root = folder.path();
  folder.write("open/a cat.png", "picture");
  folder.write("open-not/secret.png", "secret");
  std::filesystem::create_symlink(root + "/open-not/secret.png", root + "/open/link.png");
  ASSERT_EQ(::mkfifo((root + "/open/pipe").c_str(), 0600), 0);
  EXPECT_TRUE(
      fails_with(read("file://" + root + "/open/a cat.png"), "needs a server started with"));

  settings.allowed_local_media_path = root + "/open/";
  EXPECT_EQ(must(read("file://" + root + "/open/a%20cat.png")), "picture");
  EXPECT_EQ(must(read("file://localhost" + root + "/open/a cat.png")), "picture");
  for (const char* path :
       {"/open-not/secret.png", "/open/../open-not/secret.png", "/open/%2e%2e/open-not/secret.png",
        "/open/link.png", "/open-not/missing.png", "/open/pipe", "/open"}) {
    EXPECT_TRUE(fails_with(read("file://" + root + path), "no file under")) << path;
  }
}

TEST(DataUrls, AreReadAsToolsWriteThem) {
  options::PictureSettings settings;
  for (const char* url : {"data:image/png;base64,+/8+Pw==", "DATA:;BASE64,-_8-Pw",
                          "data:image/jpeg;charset=utf-8;base64,+/8+\r\nPw%3D%3D"}) {
    EXPECT_TRUE(is_data_url(url));
    EXPECT_EQ(must(read_data_url(url, settings)), "\xfb\xff>?") << url;
  }
  EXPECT_TRUE(fails_with(read_data_url("data:image/png,abc", settings), "must start like"));
  EXPECT_TRUE(fails_with(read_data_url("data:;base64,b'abc'", settings), "not valid base64"));
  settings.max_picture_bytes = 3;
  EXPECT_TRUE(fails_with(read_data_url("data:;base64,+/8+Pw==", settings), "more than 3 bytes"));
}

}  // namespace
}  // namespace relight::pictures
