#include "edge/http/stream.h"

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <type_traits>

#include "common/base/files/file.h"

namespace relight::http {
namespace {

using boost::system::error_code;
using Socket = asio::generic::stream_protocol::socket;
using TlsSocket = asio::ssl::stream<Socket>;

auto into(error_code& failure) { return asio::redirect_error(asio::use_awaitable, failure); }

template <typename Layer>
class SocketStream final : public Stream {
 public:
  template <typename... Args>
  explicit SocketStream(Args&&... args) : layer_(std::forward<Args>(args)...) {}

  Task<bool> handshake() override {
    error_code failure;
    if constexpr (kTls) co_await layer_.async_handshake(TlsSocket::server, into(failure));
    co_return !failure;
  }

  Task<size_t> read_some(std::span<char> bytes) override {
    error_code failure;
    co_return co_await layer_.async_read_some(asio::buffer(bytes.data(), bytes.size()),
                                              into(failure));
  }

  Task<size_t> write_some(std::string_view bytes) override {
    error_code failure;
    co_return co_await layer_.async_write_some(asio::buffer(bytes), into(failure));
  }

  Task<> shut_down() override {
    error_code failure;
    if constexpr (kTls) co_await layer_.async_shutdown(into(failure));
    co_return;
  }

  void close() override {
    error_code ignored;
    std::ignore = layer_.lowest_layer().close(ignored);
  }

 private:
  static constexpr bool kTls = std::is_same_v<Layer, TlsSocket>;

  Layer layer_;
};

Result<void> check_loaded(std::string_view flag, const std::string& path,
                          const error_code& failure) {
  if (!failure) return {};
  TRY(read_file(path));  // This says better than OpenSSL why a file cannot be opened.
  return configuration_error("Cannot use {} {}: {}. It must be unencrypted PEM, and match.", flag,
                             path, failure.message());
}

Result<asio::ssl::context> make_tls_context(const options::HttpSettings& settings) {
  using asio::ssl::context;
  context tls(context::tls_server);
  SSL_CTX* handle = tls.native_handle();
  SSL_CTX_set_min_proto_version(handle, TLS1_2_VERSION);
  // Without this, an encrypted key makes OpenSSL wait for a password on the terminal.
  tls.set_password_callback([](size_t, context::password_purpose) { return std::string(); });

  error_code failure;
  TRY(check_loaded("--ssl-certfile", settings.ssl_certfile,
                   tls.use_certificate_chain_file(settings.ssl_certfile, failure)));
  const std::string& key =
      settings.ssl_keyfile.empty() ? settings.ssl_certfile : settings.ssl_keyfile;
  TRY(check_loaded("--ssl-keyfile", key, tls.use_private_key_file(key, context::pem, failure)));
  if (SSL_CTX_check_private_key(handle) != 1) {
    return configuration_error("--ssl-keyfile {} is not the key of --ssl-certfile.", key);
  }
  if (!settings.ssl_ca_certs.empty()) {
    TRY(check_loaded("--ssl-ca-certs", settings.ssl_ca_certs,
                     tls.load_verify_file(settings.ssl_ca_certs, failure)));
  }
  if (settings.ssl_cert_reqs > 0) {
    const int required = settings.ssl_cert_reqs == 2 ? asio::ssl::verify_fail_if_no_peer_cert : 0;
    tls.set_verify_mode(asio::ssl::verify_peer | required);
    constexpr std::array<uint8_t, 1> kSessionContext = {1};  // Needed to resume a verified session.
    SSL_CTX_set_session_id_context(handle, kSessionContext.data(), kSessionContext.size());
  }
  if (!settings.ssl_ciphers.empty() &&
      SSL_CTX_set_cipher_list(handle, settings.ssl_ciphers.c_str()) != 1) {
    return configuration_error("--ssl-ciphers {} names no cipher that OpenSSL has.",
                               settings.ssl_ciphers);
  }
  return tls;
}

class SocketTransport final : public Transport {
 public:
  explicit SocketTransport(std::optional<asio::ssl::context> tls) : tls_(std::move(tls)) {}

  std::unique_ptr<Stream> wrap(const asio::any_io_executor& executor, int family,
                               UniqueFd fd) override {
    Socket socket(executor, asio::generic::stream_protocol(family, 0), fd.get());
    fd.release();
    if (tls_) return std::make_unique<SocketStream<TlsSocket>>(std::move(socket), *tls_);
    return std::make_unique<SocketStream<Socket>>(std::move(socket));
  }

 private:
  std::optional<asio::ssl::context> tls_;
};

}  // namespace

Result<std::unique_ptr<Transport>> Transport::create(const options::HttpSettings& settings) {
  std::optional<asio::ssl::context> tls;
  if (!settings.ssl_certfile.empty()) tls.emplace(TRY(make_tls_context(settings)));
  return std::make_unique<SocketTransport>(std::move(tls));
}

}  // namespace relight::http
