#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"
#include "common/ipc/poller.h"
#include "common/protocol/wire.h"

namespace relight::ipc {

struct SocketPair {
  UniqueFd near;
  UniqueFd far;
};

Result<SocketPair> make_socket_pair();

// Another descriptor of the same file, as `send` takes them.
Result<UniqueFd> duplicate(int fd);

template <typename... Fds>
std::vector<UniqueFd> descriptors(Fds... fds) {
  std::vector<UniqueFd> all;
  (all.push_back(std::move(fds)), ...);
  return all;
}

// Whole messages over a stream socket, with descriptors if the socket is local. Only `await` and
// `wait` block. It never reads past the message at hand, so the socket can be handed on.
class Channel {
 public:
  static constexpr uint32_t kMaxMessageBytes = UINT32_MAX;

  Channel() = default;
  explicit Channel(UniqueFd socket) : socket_(std::move(socket)), open_(true) {}
  Channel(Channel&& other) noexcept = default;
  Channel& operator=(Channel&& other) noexcept;

  // Until it closes, the poller reports when `receive` has something to do.
  void watch(const Poller& poller);
  void limit_messages(uint32_t bytes) { max_message_bytes_ = bytes; }

  // False once the peer has gone and all that it sent has been received.
  bool is_open() const { return socket_ && open_; }
  int fd() const { return socket_.get(); }

  // What the socket cannot take yet is sent by later calls to `receive`. A message to a peer that
  // has gone is dropped.
  template <typename Message>
  void send(const Message& message, std::vector<UniqueFd> fds = {}) {
    send_encoded(protocol::encode(message), std::move(fds));
  }
  void send_encoded(std::string_view message, std::vector<UniqueFd> fds = {});

  // An empty message with a descriptor, on a socket that other processes write to as well. It goes
  // whole or not at all, and a failure leaves the socket open.
  static Result<void> send_empty(int socket, UniqueFd fd);

  // The next message, if all of it has come. An error means garbage, and closes the channel.
  template <typename Message>
  Result<std::optional<Message>> receive() {
    if (!TRY(read_message())) return std::nullopt;
    Result<Message> message = protocol::decode<Message>(body_);
    if (!message) return refuse(message.error().message);
    return *std::move(message);
  }

  // Fails as unavailable if the peer goes, or is silent for `patience`.
  template <typename Message>
  Result<Message> await(std::optional<Duration> patience = std::nullopt) {
    while (is_open() && wait(patience)) {
      if (std::optional<Message> message = TRY(receive<Message>())) return *std::move(message);
    }
    return Error{.kind = ErrorKind::kUnavailable,
                 .message = is_open() ? "no answer came" : "the connection closed"};
  }

  // Whether `receive` got something to do within the time.
  bool wait(std::optional<Duration> timeout) const;

  // The next of those that came with the last message, or none.
  UniqueFd take_descriptor();

 private:
  struct Header {
    uint32_t magic = 0;
    uint32_t size = 0;
  };
  struct Outgoing {
    std::string bytes;
    size_t sent = 0;
    std::vector<UniqueFd> fds;
  };

  void flush();
  Result<bool> read_message();
  bool read_some(void* into, size_t size);
  void close();
  Error refuse(std::string what);

  UniqueFd socket_;
  Poller::Watch watch_;
  bool open_ = false;
  uint32_t max_message_bytes_ = kMaxMessageBytes;
  std::deque<Outgoing> outgoing_;

  size_t received_ = 0;  // Of the message at hand, with its header.
  Header header_;
  std::string body_;
  std::deque<UniqueFd> received_fds_;
};

}  // namespace relight::ipc
