#include "edge/server/reload_socket.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <string_view>

namespace relight::http {
namespace {

// The first byte of an outcome. The rest is a sentence.
constexpr char kReloaded = '+';
constexpr char kNotReloaded = '-';

// Containers may share a network, and with it these names, and yet each have a process 7.
sockaddr_un reload_address(pid_t server) {
  struct stat processes{};
  ::stat("/proc/self/ns/pid", &processes);
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to(&address.sun_path[1], "relight/{}/{}", processes.st_ino, server);
  return address;
}

ucred peer_of(int socket) {
  ucred peer{.pid = 0, .uid = static_cast<uid_t>(-1), .gid = 0};
  socklen_t size = sizeof peer;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

}  // namespace

Result<UniqueFd> listen_for_reloads() {
  const sockaddr_un address = reload_address(::getpid());
  UniqueFd listener(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!listener ||
      ::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    return errno_error("listen for `relight reload`");
  }
  return listener;
}

Result<void> check_may_reload(int caller) {
  const uid_t user = peer_of(caller).uid;
  if (user == 0 || user == ::geteuid()) return {};
  return make_error(ErrorKind::kUnauthorized,
                    "Only the server's own user may reload it, and root.");
}

void report_reload(int caller, const Result<std::string>& outcome) {
  const std::string text = outcome ? kReloaded + *outcome : kNotReloaded + outcome.error().message;
  ::send(caller, text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

Result<std::string> ask_for_reload(pid_t server) {
  const sockaddr_un address = reload_address(server);
  const UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      peer_of(socket.get()).pid != server) {
    return configuration_error("Process {} is not a `relight serve` that can be reached from here.",
                               server);
  }
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0;
       (count = TEMP_FAILURE_RETRY(::read(socket.get(), buffer.data(), buffer.size()))) > 0;) {
    text.append(buffer.data(), count);
  }
  if (text.starts_with(kReloaded)) return text.substr(1);
  if (text.empty())
    return make_error(ErrorKind::kUnavailable, "The server ended before its reload did.");
  return make_error(ErrorKind::kUnavailable, "The reload changed nothing. {}", text.substr(1));
}

}  // namespace relight::http
