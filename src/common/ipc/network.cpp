#include "common/ipc/network.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>

#include "common/base/function_ref.h"

namespace relight::ipc {
namespace {

void set_option(int socket, int level, int option, int value) {
  ::setsockopt(socket, level, option, &value, sizeof value);
}

// A socket for the first of the endpoint's addresses for which `use` succeeds.
Result<UniqueFd> open_socket(const Endpoint& endpoint, std::string_view verb, int flags,
                             FunctionRef<bool(int, const addrinfo&)> use) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(endpoint.address.c_str(),
                                      std::to_string(endpoint.port).c_str(), &wanted, &found)) {
    return make_error(ErrorKind::kSystem, "Cannot find the host '{}': {}.", endpoint.address,
                      ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
  Error failure;
  for (; found != nullptr; found = found->ai_next) {
    UniqueFd fd(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
    set_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Accepted sockets inherit it.
    if (fd && use(fd.get(), *found)) return fd;
    if (errno == EINPROGRESS) errno = ETIMEDOUT;  // How a blocking `connect` says so.
    failure = errno_error(fmt::format("{} {}:{}", verb, endpoint.address, endpoint.port));
  }
  return failure;
}

Result<Endpoint> endpoint_by(decltype(::getsockname)* query, int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (query(socket, address, &size) != 0 ||
      ::getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return errno_error("read a connection's address");
  }
  return Endpoint{.address = host.data(), .port = static_cast<uint16_t>(std::stoi(port.data()))};
}

}  // namespace

Result<UniqueFd> listen_on(const Endpoint& endpoint) {
  return open_socket(endpoint, "listen on", SOCK_NONBLOCK, [](int fd, const addrinfo& address) {
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    return ::bind(fd, address.ai_addr, address.ai_addrlen) == 0 && ::listen(fd, SOMAXCONN) == 0;
  });
}

UniqueFd accept_connection(int listener) {
  return UniqueFd(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
}

Result<UniqueFd> connect_to(const Endpoint& endpoint, Duration patience) {
  const std::lldiv_t parts = std::lldiv(patience / std::chrono::microseconds(1), std::micro::den);
  const timeval limit{.tv_sec = parts.quot, .tv_usec = parts.rem};
  return open_socket(endpoint, "reach", 0, [&](int fd, const addrinfo& address) {
    ::setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    return ::connect(fd, address.ai_addr, address.ai_addrlen) == 0;
  });
}

Result<Endpoint> local_endpoint(int socket) { return endpoint_by(::getsockname, socket); }

Result<Endpoint> peer_endpoint(int socket) { return endpoint_by(::getpeername, socket); }

void fail_when_cut_off(int socket, Duration timeout) {
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT,
             static_cast<int>(timeout / std::chrono::milliseconds(1)));
}

}  // namespace relight::ipc
