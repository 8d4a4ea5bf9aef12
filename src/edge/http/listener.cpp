#include "edge/http/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <filesystem>
#include <memory>

#include "common/base/logging/log.h"
#include "common/base/machine.h"

namespace relight::http {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

void turn_on(int socket, int level, int option) {
  const int on = 1;
  setsockopt(socket, level, option, &on, sizeof on);
}

std::string choose_host(const options::HttpSettings& settings) {
  if (!settings.host.empty()) return settings.host;
  if (!settings.api_keys.empty()) return "0.0.0.0";
  log::info("Only this machine can connect. To let others, give --api-key, or --host 0.0.0.0.");
  return "127.0.0.1";
}

// As a URL spells it.
std::string host_and_port(const sockaddr_storage& address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&address), sizeof address, host.data(), host.size(),
              port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  if (address.ss_family == AF_INET6) return fmt::format("[{}]:{}", host.data(), port.data());
  return fmt::format("{}:{}", host.data(), port.data());
}

bool bind_and_listen(int socket, const void* address, socklen_t size) {
  return socket >= 0 && bind(socket, static_cast<const sockaddr*>(address), size) == 0 &&
         listen(socket, SOMAXCONN) == 0;
}

// A server that was killed leaves its socket's file behind.
bool is_abandoned(const sockaddr_un& address) {
  std::error_code ignored;
  if (!std::filesystem::is_socket(address.sun_path, ignored)) return false;
  const UniqueFd probe(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
         errno == ECONNREFUSED;
}

}  // namespace

Result<Listener> Listener::open(const options::HttpSettings& settings) {
  Listener listener;
  TRY(settings.uds.empty() ? listener.open_tcp(settings) : listener.open_unix(settings.uds));
  return listener;
}

Listener::~Listener() {
  if (socket_ && !file_.empty()) unlink(file_.c_str());
}

Result<void> Listener::open_tcp(const options::HttpSettings& settings) {
  const std::string host = choose_host(settings);
  family_ = host.find(':') == std::string::npos ? AF_INET : AF_INET6;
  const addrinfo hints{.ai_family = family_, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int failure =
      getaddrinfo(host.c_str(), std::to_string(settings.port).c_str(), &hints, &found);
  if (failure != 0) {
    return configuration_error("Cannot find the address of --host {}: {}.", host,
                               gai_strerror(failure));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);

  socket_.reset(socket(family_, SOCK_STREAM | kSocketFlags, 0));
  if (socket_) turn_on(fd(), SOL_SOCKET, SO_REUSEADDR);
  if (!bind_and_listen(fd(), address->ai_addr, address->ai_addrlen)) {
    if (errno != EADDRINUSE) {
      return errno_error(fmt::format("listen on --host {} --port {}", host, settings.port));
    }
    return configuration_error(
        "Port {} is already in use: stop the program that holds it, or choose another with --port.",
        settings.port);
  }
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  getsockname(fd(), reinterpret_cast<sockaddr*>(&bound), &size);
  url_ = (settings.ssl_certfile.empty() ? "http://" : "https://") + host_and_port(bound);
  return {};
}

Result<void> Listener::open_unix(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return configuration_error("The path of --uds must be shorter than {} bytes.",
                               sizeof address.sun_path);
  }
  path.copy(address.sun_path, path.size());
  if (is_abandoned(address)) unlink(path.c_str());

  family_ = AF_UNIX;
  socket_.reset(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  if (!bind_and_listen(fd(), &address, sizeof address)) {
    if (errno != EADDRINUSE) return errno_error(fmt::format("listen on --uds {}", path));
    return configuration_error("{} is already in use: choose another path with --uds.", path);
  }
  file_ = path;
  url_ = "unix:" + path;
  return {};
}

Result<std::optional<Peer>> Listener::accept() const {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  UniqueFd socket(accept4(fd(), reinterpret_cast<sockaddr*>(&address), &size, kSocketFlags));
  if (!socket) {
    if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return std::nullopt;
    return errno_error("accept a connection");
  }
  if (family_ == AF_UNIX) return Peer{.socket = std::move(socket), .address = "unix"};
  turn_on(socket.get(), IPPROTO_TCP, TCP_NODELAY);
  return Peer{.socket = std::move(socket), .address = host_and_port(address)};
}

ConnectionDescriptors divide_descriptors(int surplus_connections) {
  constexpr int kKeptForTheEdge = 512;
  raise_descriptor_limit();
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const auto all = static_cast<int>(std::min<rlim_t>(files.rlim_cur, INT_MAX));
  const int end = all - std::min(kKeptForTheEdge, all / 2);
  return {.surplus_from = end - std::min(surplus_connections, end / 8), .end = end};
}

}  // namespace relight::http
