#include "common/ipc/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "common/base/check.h"

namespace relight::ipc {
namespace {

constexpr uint32_t kMagic = 0x54474c52;  // "RLGT"
constexpr size_t kMaxDescriptors = 253;  // The kernel's limit.
constexpr size_t kFirstReadBytes = size_t{64} * 1024;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes{};
};

ssize_t send_with(int socket, std::string_view bytes, const std::vector<UniqueFd>& fds) {
  iovec data{.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!fds.empty()) {
    RELIGHT_CHECK(fds.size() <= kMaxDescriptors);
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(fds.size() * sizeof(int));
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(fds.size() * sizeof(int));
    std::ranges::transform(fds, reinterpret_cast<int*>(CMSG_DATA(rights)), &UniqueFd::get);
  }
  return ::sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Result<SocketPair> make_socket_pair() {
  std::array<int, 2> fds{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    return errno_error("create a socket");
  }
  return SocketPair{.near = UniqueFd(fds[0]), .far = UniqueFd(fds[1])};
}

Result<UniqueFd> duplicate(int fd) {
  UniqueFd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) return errno_error("pass a descriptor on");
  return copy;
}

// Member by member, the socket would be closed before its watch is removed.
Channel& Channel::operator=(Channel&& other) noexcept {
  if (this != &other) {
    std::destroy_at(this);
    std::construct_at(this, std::move(other));
  }
  return *this;
}

void Channel::watch(const Poller& poller) {
  watch_ = Poller::Watch(poller, fd());
  watch_.set_wants_to_write(!outgoing_.empty());
}

void Channel::send_encoded(std::string_view message, std::vector<UniqueFd> fds) {
  if (!is_open()) return;
  const Header header{.magic = kMagic, .size = static_cast<uint32_t>(message.size())};
  Outgoing& frame = outgoing_.emplace_back(Outgoing{.fds = std::move(fds)});
  frame.bytes.reserve(sizeof header + message.size());
  frame.bytes.append(reinterpret_cast<const char*>(&header), sizeof header).append(message);
  flush();
}

Result<void> Channel::send_empty(int socket, UniqueFd fd) {
  const Header header{.magic = kMagic};
  const std::string_view bytes(reinterpret_cast<const char*>(&header), sizeof header);
  if (send_with(socket, bytes, descriptors(std::move(fd))) < 0) return errno_error("pass a socket");
  return {};
}

void Channel::flush() {
  while (!outgoing_.empty()) {
    Outgoing& frame = outgoing_.front();
    const ssize_t sent =
        send_with(fd(), std::string_view(frame.bytes).substr(frame.sent), frame.fds);
    if (sent < 0) {
      if (would_block()) break;
      // Reading finds the end of the stream, after whatever the peer had still to say.
      ::shutdown(fd(), SHUT_RDWR);
      outgoing_.clear();
      break;
    }
    frame.fds.clear();
    frame.sent += sent;
    if (frame.sent == frame.bytes.size()) outgoing_.pop_front();
  }
  watch_.set_wants_to_write(!outgoing_.empty());
}

Result<bool> Channel::read_message() {
  if (!is_open()) return false;
  flush();
  if (received_ == 0) received_fds_.clear();
  while (received_ < sizeof header_) {
    if (!read_some(reinterpret_cast<char*>(&header_) + received_, sizeof header_ - received_)) {
      return false;
    }
  }
  if (header_.magic != kMagic) return refuse("bytes that are no message");
  if (header_.size > max_message_bytes_) return refuse("a message that is too long");
  for (size_t have = 0; (have = received_ - sizeof header_) < header_.size;) {
    // The buffer grows with what arrives, not with what the header claims.
    const size_t room = std::min<size_t>(header_.size, std::max(2 * have, kFirstReadBytes));
    if (body_.size() < room) body_.resize(room);
    if (!read_some(body_.data() + have, room - have)) return false;
  }
  body_.resize(header_.size);
  received_ = 0;
  return true;
}

bool Channel::read_some(void* into, size_t size) {
  iovec data{.iov_base = into, .iov_len = size};
  ControlBuffer control;
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  const ssize_t count = ::recvmsg(fd(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (count <= 0) {
    if (count == 0 || !would_block()) close();
    return false;
  }
  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    received_fds_.clear();
    const auto* fds = reinterpret_cast<const int*>(CMSG_DATA(rights));
    for (size_t i = 0; CMSG_LEN(i * sizeof(int)) < rights->cmsg_len; ++i) {
      received_fds_.emplace_back(fds[i]);
    }
  }
  received_ += count;
  return true;
}

bool Channel::wait(std::optional<Duration> timeout) const {
  pollfd wanted{.fd = fd(), .events = POLLIN};
  if (!outgoing_.empty()) wanted.events |= POLLOUT;
  const std::lldiv_t parts = std::lldiv(timeout.value_or(Duration()).count(), std::nano::den);
  const timespec limit{.tv_sec = parts.quot, .tv_nsec = parts.rem};
  return ::ppoll(&wanted, 1, timeout ? &limit : nullptr, nullptr) != 0;
}

UniqueFd Channel::take_descriptor() {
  if (received_fds_.empty()) return {};
  UniqueFd first = std::move(received_fds_.front());
  received_fds_.pop_front();
  return first;
}

void Channel::close() {
  open_ = false;
  watch_ = {};
  outgoing_.clear();
}

Error Channel::refuse(std::string what) {
  close();
  return {.kind = ErrorKind::kInternal, .message = std::move(what)};
}

}  // namespace relight::ipc
