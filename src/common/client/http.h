#pragma once

// An HTTP client. It honours the usual variables for proxies and certificate authorities, and
// never sends a request for this machine through a proxy.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"

namespace relight::client {

enum class Method : uint8_t { kGet, kHead, kPost };

// Paths of PEM files.
struct TlsFiles {
  std::optional<std::string> authorities;  // In place of the usual ones.
  std::optional<std::string> certificate;  // The client's own.
  std::optional<std::string> key;
};

struct SocketAddress {
  std::string address;  // In numbers.
  uint16_t port = 0;
};

struct Url {
  std::string text;  // Whole, in the form in which it is sent.
  std::string host;  // In lower case, and without brackets.
  uint16_t port = 0;
};

struct Request {
  Method method = Method::kGet;
  std::string url;
  std::vector<std::string> headers;  // "Name: value". Authorization is not sent on to other hosts.
  std::string body;
  Duration timeout{};        // For the whole exchange; 0 is none.
  Duration stall_timeout{};  // For connecting, and for a silence; 0 is none.
  bool http2_only = false;   // As gRPC needs, even without TLS.
  TlsFiles tls;
  // Connects here and nowhere else: no name is resolved, no proxy used and no redirect followed.
  std::optional<SocketAddress> only_endpoint;
  size_t largest_kept_body = size_t{256} << 20;
};

struct Response {
  int status = 0;
  // With names in lower case. Those of redirects come first, and trailers last.
  std::vector<std::pair<std::string, std::string>> headers;
  std::string body;  // Empty if an OnData took it.

  bool ok() const { return status >= 200 && status < 300; }
  // The last of that name.
  std::optional<std::string_view> header(std::string_view name) const;
};

// Takes the body of a successful response piece by piece. Its error ends the exchange.
using OnData = std::function<Result<void>(const Response& head, std::string_view piece)>;
// A response of any status, or why there is none.
using OnDone = std::function<void(Result<Response>)>;

// Runs any number of exchanges on the calling thread, and reuses connections. Destroying it hangs
// up on those that are open.
class Client {
 public:
  Client();
  ~Client();

  // `on_data` may be empty. Both are called only from `poll`; `on_done` may start more.
  void start(Request request, OnData on_data, OnDone on_done);
  // Waits at most this long for something to happen, and handles it.
  void poll(Duration longest);
  size_t open_count() const;

  // Polls until this one exchange has ended.
  Result<Response> send(Request request, OnData on_data = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// An http or https URL, by the parser that requests go through. It may be relative to `base`.
std::optional<Url> parse_web_url(const std::string& url, const std::string& base = {});

// For a URL's path. Slashes stay.
std::string escape_path(std::string_view path);

}  // namespace relight::client
