#include "edge/http/server.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <future>
#include <thread>

#include "common/base/function_ref.h"
#include "common/base/unique_fd.h"
#include "tests/front/api/fake_engine.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::http {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kHealth = "GET /health HTTP/1.1\r\n\r\n";
constexpr std::string_view kWhole = R"({"prompt":"a"})";
constexpr std::string_view kStreamed = R"({"prompt":"a","stream":true})";

std::string post(std::string_view body, std::string_view version = "1.1") {
  return fmt::format("POST /v1/completions HTTP/{}\r\nContent-Length: {}\r\n\r\n{}", version,
                     body.size(), body);
}

bool eventually(FunctionRef<bool()> condition) {
  for (int i = 0; i < 10'000 && !condition(); ++i) std::this_thread::sleep_for(2ms);
  return condition();
}

class Client {
 public:
  Client(const std::string& path, std::string_view bytes)
      : socket_(socket(AF_UNIX, SOCK_STREAM, 0)) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, path.size());
    EXPECT_EQ(connect(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
    const timeval patience{.tv_sec = 20};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    send(bytes);
  }

  void send(std::string_view bytes) {
    EXPECT_EQ(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
  }

  bool all_was_read() const {
    int unread = 0;
    return ioctl(socket_.get(), TIOCOUTQ, &unread) == 0 && unread == 0;
  }

  // Reads up to and including `text`.
  testing::AssertionResult receives(std::string_view text) {
    while (unread_.find(text) == std::string::npos) {
      if (read() <= 0) return testing::AssertionFailure() << "got only: " << unread_;
    }
    unread_.erase(0, unread_.find(text) + text.size());
    return testing::AssertionSuccess();
  }

  std::string read_until_closed() {
    ssize_t count = 1;
    while (count > 0) count = read();
    EXPECT_EQ(count, 0);
    return unread_;
  }

 private:
  ssize_t read() {
    std::array<char, 65536> buffer{};
    const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), 0);
    unread_.append(buffer.data(), std::max<ssize_t>(count, 0));
    return count;
  }

  UniqueFd socket_;
  std::string unread_;
};

class HttpServer : public testing::Test {
 protected:
  HttpServer() {
    log::set_level(log::Level::kWarning);
    settings.http.uds = folder.path() / "socket";
    settings.http.keep_alive_timeout = 60s;
  }
  ~HttpServer() override { engine.stop(); }

  void start() {
    server = must(Server::listen(settings));
    outcome = std::async(std::launch::async, [this] { return server->run(engine); });
    ASSERT_TRUE(eventually([this] {
      return connect("GET /health HTTP/1.0\r\n\r\n")
          .read_until_closed()
          .starts_with("HTTP/1.1 200");
    }));
  }

  Client connect(std::string_view bytes = "") const { return {settings.http.uds, bytes}; }

  // Sends a request that the engine accepts, and then leaves to the test.
  Client stall(std::string_view body) {
    engine.set_script({.stalls = true});
    const int before = engine.submitted();
    Client client = connect(post(body));
    EXPECT_TRUE(eventually([&] { return engine.submitted() > before; }));
    return client;
  }

  TempFolder folder;
  options::Settings settings;
  api::FakeEngine engine;
  std::unique_ptr<Server> server;
  std::future<Result<void>> outcome;
};

TEST_F(HttpServer, Answers503BeforeThereIsAnEngineAndHoldsItsAddress) {
  server = must(Server::listen(settings));
  EXPECT_TRUE(connect(kHealth).receives("Retry-After"));
  EXPECT_TRUE(fails_with(Server::listen(settings), "already in use"));

  options::Settings tcp;
  tcp.http = {.host = "127.0.0.1", .port = 0};
  const auto first = must(Server::listen(tcp));
  tcp.http.port = std::stoi(first->url().substr(first->url().rfind(':') + 1));
  EXPECT_TRUE(fails_with(Server::listen(tcp), "choose another with --port"));
}

TEST_F(HttpServer, PipelinedRequestsAreAnsweredInOrderAndHeadHasNoBody) {
  start();
  Client client = connect(post(kStreamed) + post(kWhole) +
                          "HEAD /v1/models HTTP/1.1\r\nConnection: close\r\n\r\n");
  EXPECT_TRUE(client.receives("data: [DONE]\n\n\r\n0\r\n\r\nHTTP/1.1 200 OK"));
  EXPECT_TRUE(client.receives(R"("text":"Hello")"));
  EXPECT_TRUE(client.read_until_closed().ends_with("Connection: close\r\n\r\n"));
}

TEST_F(HttpServer, AStreamToAnOldClientIsNotChunked) {
  start();
  EXPECT_TRUE(connect(post(kStreamed, "1.0")).read_until_closed().ends_with("data: [DONE]\n\n"));
}

TEST_F(HttpServer, ABodyIsInvitedOnlyIfItWillBeRead) {
  settings.http.max_request_bytes = 100;
  start();
  const std::string head = "POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\n";
  Client client = connect(head + "Content-Length: 14\r\n\r\n");
  EXPECT_TRUE(client.receives("HTTP/1.1 100 Continue\r\n\r\n"));
  client.send(kWhole);
  EXPECT_TRUE(client.receives("200 OK"));
  EXPECT_TRUE(connect(head + "Content-Length: 101\r\n\r\n")
                  .read_until_closed()
                  .starts_with("HTTP/1.1 413"));
}

TEST_F(HttpServer, AClientThatIsStillSendingSeesItsRefusal) {
  settings.http.max_request_bytes = 100;
  start();
  EXPECT_TRUE(connect(post(std::string(4 << 20, ' '))).receives("--max-request-bytes"));
}

TEST_F(HttpServer, TheUploadThatHasHeldMostForLongestGivesWay) {
  settings.memory.request_memory_bytes = 16 << 20;
  engine.set_budget(settings);
  start();
  const std::string request = post(std::string(kWhole) + std::string(1'000'000, ' '));
  std::vector<Client> slow;
  slow.reserve(8);
  for (int i = 0; i < 8; ++i) {
    slow.push_back(connect(request.substr(0, request.size() - 1)));
    ASSERT_TRUE(eventually([&] { return slow.back().all_was_read(); }));
  }
  EXPECT_TRUE(connect(request).receives("200 OK"));
  EXPECT_TRUE(slow.front().receives("503 Service Unavailable"));
  slow.back().send(" ");
  EXPECT_TRUE(slow.back().receives("200 OK"));
  slow.clear();
  EXPECT_TRUE(eventually([&] { return engine.budget().usage().bytes == 0; }));
}

TEST_F(HttpServer, AHangUpCancelsTheRequest) {
  start();
  for (const std::string_view body : {kWhole, kStreamed}) {
    stall(body);
    EXPECT_TRUE(eventually([&] { return engine.last_mailbox()->is_abandoned(); }));
  }
}

TEST_F(HttpServer, StreamsGetCommentsDuringARecovery) {
  start();
  Client client = stall(kStreamed);
  engine.set_health({.state = engine::State::kRecovering});
  EXPECT_TRUE(client.receives(": keep-alive\n\n"));
}

TEST_F(HttpServer, SlowSendersAndReadersAreCutOffAndHoldUpNobody) {
  settings.http.client_timeout = 1s;
  start();
  Client sender = connect("GET /health HT");
  const Client reader = stall(kStreamed);
  const auto mailbox = engine.last_mailbox();
  mailbox->put(engine::Delta{.text = std::string(4 << 20, 'a')});
  EXPECT_TRUE(connect(kHealth).receives("200 OK"));
  EXPECT_TRUE(sender.receives("408 Request Timeout"));
  EXPECT_TRUE(eventually([&] { return mailbox->is_abandoned(); }));
}

TEST_F(HttpServer, PastTheConnectionLimitOnlyProbesAreServed) {
  settings.http.max_connections = 1;
  start();
  const Client holder = stall(kWhole);
  EXPECT_TRUE(connect(post(kWhole)).receives("--max-connections"));
  EXPECT_TRUE(connect(kHealth).receives("200 OK"));
}

TEST_F(HttpServer, SigtermDrainsAndLastRepliesAreWrittenBeforeTheFailureIsReturned) {
  start();
  Client idle = connect();
  Client client = stall(kWhole);
  std::raise(SIGTERM);
  EXPECT_TRUE(eventually([&] { return engine.health().state == engine::State::kDraining; }));
  EXPECT_TRUE(connect(kHealth).receives("draining"));

  const Error failure = make_error(ErrorKind::kUnavailable, "The device is gone.");
  engine.last_mailbox()->put(failure);
  engine.stop(failure);
  EXPECT_TRUE(fails_with(outcome.get(), "gone"));
  EXPECT_TRUE(client.receives("503 Service Unavailable"));
  EXPECT_EQ(idle.read_until_closed(), "");
}

}  // namespace
}  // namespace relight::http
