#include "common/client/http.h"

#include <curl/curl.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <unordered_map>

#include "common/base/check.h"
#include "common/base/environment.h"
#include "common/base/text.h"
#include "common/base/version.h"

namespace relight::client {
namespace {

constexpr long kMostRedirects = 10;

long milliseconds(Duration duration) {
  return std::chrono::ceil<std::chrono::milliseconds>(duration).count();
}

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

// The variables that Python's and curl's own clients read, which libcurl does not.
void set_authorities(CURL* easy) {
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const auto file = environment_variable(name)) {
      curl_easy_setopt(easy, CURLOPT_CAINFO, file->c_str());
      break;
    }
  }
  if (const auto folder = environment_variable("SSL_CERT_DIR")) {
    curl_easy_setopt(easy, CURLOPT_CAPATH, folder->c_str());
  }
}

void set_tls_files(CURL* easy, const TlsFiles& files) {
  if (files.authorities) curl_easy_setopt(easy, CURLOPT_CAINFO, files.authorities->c_str());
  if (files.certificate) curl_easy_setopt(easy, CURLOPT_SSLCERT, files.certificate->c_str());
  if (files.key) curl_easy_setopt(easy, CURLOPT_SSLKEY, files.key->c_str());
}

void bypass_proxy_for_loopback(CURL* easy) {
  const std::string listed =
      environment_variable("no_proxy").value_or(environment_variable("NO_PROXY").value_or(""));
  const std::string hosts = listed == "*" ? listed : "localhost,127.0.0.1,::1," + listed;
  curl_easy_setopt(easy, CURLOPT_NOPROXY, hosts.c_str());
}

class Exchange {
 public:
  Exchange(Request request, OnData on_data, OnDone on_done)
      : request_(std::move(request)), on_data_(std::move(on_data)), on_done_(std::move(on_done)) {
    RELIGHT_CHECK(easy_ != nullptr);
    set_request();
    set_limits();
    set_authorities(easy_);
    set_tls_files(easy_, request_.tls);
    bypass_proxy_for_loopback(easy_);
    if (request_.only_endpoint) pin_to(*request_.only_endpoint);
    curl_easy_setopt(easy_, CURLOPT_ERRORBUFFER, reason_.data());
    curl_easy_setopt(easy_, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy_, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(easy_, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy_, CURLOPT_WRITEDATA, this);
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    curl_easy_cleanup(easy_);
    curl_slist_free_all(headers_);
    curl_slist_free_all(endpoints_);
  }

  CURL* easy() const { return easy_; }

  void finish(CURLcode code) {
    read_status();
    if (!failure_ && code != CURLE_OK) {
      std::string_view reason = reason_[0] != '\0' ? reason_.data() : curl_easy_strerror(code);
      // Without "after 1 ms", so that failures with one cause can be counted as one.
      if (code == CURLE_COULDNT_CONNECT) reason = reason.substr(0, reason.find(" after "));
      failure_ =
          make_error(ErrorKind::kSystem, "The request to {} failed: {}.", request_.url, reason);
    }
    on_done_(failure_ ? Result<Response>(*std::move(failure_)) : std::move(response_));
  }

 private:
  void set_request() {
    curl_easy_setopt(easy_, CURLOPT_URL, request_.url.c_str());
    curl_easy_setopt(easy_, CURLOPT_USERAGENT, fmt::format("relight/{}", version()).c_str());
    if (request_.method == Method::kHead) curl_easy_setopt(easy_, CURLOPT_NOBODY, 1L);
    if (request_.method == Method::kPost) {
      curl_easy_setopt(easy_, CURLOPT_POSTFIELDS, request_.body.data());
      curl_easy_setopt(easy_, CURLOPT_POSTFIELDSIZE_LARGE,
                       static_cast<curl_off_t>(request_.body.size()));
    }
    // An empty Expect spares a large body a round trip.
    headers_ = curl_slist_append(headers_, "Expect:");
    for (const std::string& header : request_.headers) {
      if (header.find_first_of("\r\n") != std::string::npos) continue;
      headers_ = curl_slist_append(headers_, header.c_str());
    }
    curl_easy_setopt(easy_, CURLOPT_HTTPHEADER, headers_);
    if (request_.http2_only) {
      curl_easy_setopt(easy_, CURLOPT_HTTP_VERSION,
                       static_cast<long>(CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE));
    }
  }

  void set_limits() {
    curl_easy_setopt(easy_, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy_, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(easy_, CURLOPT_MAXREDIRS, kMostRedirects);
    curl_easy_setopt(easy_, CURLOPT_TIMEOUT_MS, milliseconds(request_.timeout));
    if (request_.stall_timeout > Duration::zero()) {
      curl_easy_setopt(easy_, CURLOPT_CONNECTTIMEOUT_MS, milliseconds(request_.stall_timeout));
      curl_easy_setopt(easy_, CURLOPT_LOW_SPEED_LIMIT, 1L);
      curl_easy_setopt(easy_, CURLOPT_LOW_SPEED_TIME,
                       (milliseconds(request_.stall_timeout) + 999) / 1000);
    }
  }

  // The rule names no host and no port, so it is for any.
  void pin_to(const SocketAddress& endpoint) {
    const bool is_v6 = endpoint.address.find(':') != std::string::npos;
    const std::string address = is_v6 ? '[' + endpoint.address + ']' : endpoint.address;
    endpoints_ = curl_slist_append(nullptr, fmt::format("::{}:{}", address, endpoint.port).c_str());
    RELIGHT_CHECK(endpoints_ != nullptr);
    curl_easy_setopt(easy_, CURLOPT_CONNECT_TO, endpoints_);
    curl_easy_setopt(easy_, CURLOPT_PROXY, "");
    curl_easy_setopt(easy_, CURLOPT_FOLLOWLOCATION, 0L);
    curl_easy_setopt(easy_, CURLOPT_OPENSOCKETFUNCTION, open_only);
    curl_easy_setopt(easy_, CURLOPT_OPENSOCKETDATA, &endpoint);
  }

  // The last word, whatever libcurl has made of the URL and the environment.
  static curl_socket_t open_only(void* allowed, curlsocktype /*purpose*/, curl_sockaddr* target) {
    const auto& [address, port] = *static_cast<const SocketAddress*>(allowed);
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> service{};
    ::getnameinfo(&target->addr, target->addrlen, host.data(), host.size(), service.data(),
                  service.size(), NI_NUMERICHOST | NI_NUMERICSERV);
    if (host.data() != address || service.data() != std::to_string(port)) return CURL_SOCKET_BAD;
    return ::socket(target->family, target->socktype | SOCK_CLOEXEC, target->protocol);
  }

  void read_status() {
    long status = 0;
    curl_easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &status);
    response_.status = static_cast<int>(status);
  }

  static size_t on_header(char* bytes, size_t /*one*/, size_t count, void* self) {
    const std::string_view line(bytes, count);
    if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      static_cast<Exchange*>(self)->response_.headers.emplace_back(
          lower_case(line.substr(0, colon)), trimmed(line.substr(colon + 1)));
    }
    return count;
  }

  static size_t on_body(char* bytes, size_t /*one*/, size_t count, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    const Result<void> taken = exchange.take({bytes, count});
    if (taken) return count;
    exchange.failure_ = taken.error();
    return 0;
  }

  Result<void> take(std::string_view piece) {
    read_status();
    if (on_data_ && response_.ok()) return on_data_(response_, piece);
    if (response_.body.size() + piece.size() > request_.largest_kept_body) {
      return make_error(ErrorKind::kTooLarge, "The reply from {} is too large.", request_.url);
    }
    response_.body += piece;
    return {};
  }

  const Request request_;
  const OnData on_data_;
  const OnDone on_done_;
  CURL* const easy_ = curl_easy_init();
  curl_slist* headers_ = nullptr;
  curl_slist* endpoints_ = nullptr;
  std::array<char, CURL_ERROR_SIZE> reason_{};
  Response response_;
  std::optional<Error> failure_;
};

CURLM* new_multi() {
  static const CURLcode initialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  RELIGHT_CHECK(initialized == CURLE_OK);
  return curl_multi_init();
}

}  // namespace

std::optional<std::string_view> Response::header(std::string_view name) const {
  for (auto it = headers.rbegin(); it != headers.rend(); ++it) {
    if (it->first == name) return it->second;
  }
  return std::nullopt;
}

struct Client::State {
  CURLM* multi = new_multi();
  std::unordered_map<CURL*, std::unique_ptr<Exchange>> open;
};

Client::Client() : state_(std::make_unique<State>()) {}

Client::~Client() {
  for (const auto& [easy, exchange] : state_->open) curl_multi_remove_handle(state_->multi, easy);
  state_->open.clear();
  curl_multi_cleanup(state_->multi);
}

void Client::start(Request request, OnData on_data, OnDone on_done) {
  auto exchange =
      std::make_unique<Exchange>(std::move(request), std::move(on_data), std::move(on_done));
  CURL* easy = exchange->easy();
  state_->open.emplace(easy, std::move(exchange));
  curl_multi_add_handle(state_->multi, easy);
}

void Client::poll(Duration longest) {
  const auto wait = static_cast<int>(std::clamp(milliseconds(longest), 0L, 1000L));
  curl_multi_poll(state_->multi, nullptr, 0, wait, nullptr);
  int count = 0;
  curl_multi_perform(state_->multi, &count);
  while (const CURLMsg* message = curl_multi_info_read(state_->multi, &count)) {
    const CURLcode code = message->data.result;
    const auto ended = state_->open.extract(message->easy_handle);
    curl_multi_remove_handle(state_->multi, ended.key());
    ended.mapped()->finish(code);
  }
}

size_t Client::open_count() const { return state_->open.size(); }

Result<Response> Client::send(Request request, OnData on_data) {
  std::optional<Result<Response>> outcome;
  start(std::move(request), std::move(on_data),
        [&](Result<Response> ended) { outcome = std::move(ended); });
  while (!outcome) poll(std::chrono::seconds(1));
  return *std::move(outcome);
}

std::optional<Url> parse_web_url(const std::string& url, const std::string& base) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const auto set = [&](const std::string& text) {
    return text.find('\0') == std::string::npos &&
           curl_url_set(parsed.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
  };
  const auto get = [&](CURLUPart part, unsigned flags = 0) {
    char* found = nullptr;
    curl_url_get(parsed.get(), part, &found, flags);
    const std::unique_ptr<char, decltype(&curl_free)> text(found, curl_free);
    return std::string(text != nullptr ? text.get() : "");
  };
  if ((!base.empty() && !set(base)) || !set(url)) return std::nullopt;
  const std::string scheme = get(CURLUPART_SCHEME);
  const auto port = parse_whole<uint16_t>(get(CURLUPART_PORT, CURLU_DEFAULT_PORT));
  if ((scheme != "http" && scheme != "https") || !port) return std::nullopt;
  std::string host = lower_case(get(CURLUPART_HOST));
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  return Url{.text = get(CURLUPART_URL), .host = std::move(host), .port = *port};
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const unsigned char byte : path) {
    const bool plain =
        std::isalnum(byte) != 0 || std::string_view("-._~/").find(byte) != std::string_view::npos;
    escaped += plain ? std::string(1, byte) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace relight::client
