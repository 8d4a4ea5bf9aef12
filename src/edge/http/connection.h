#pragma once

#include <boost/asio/steady_timer.hpp>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "edge/http/stream.h"

namespace relight::http {

// A stream that is read all the time, so that a client who hangs up is seen at once, whatever the
// server is waiting for. It belongs to the I/O thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // A client that for `patience` takes none of what is written to it is cut off.
  Connection(const asio::any_io_executor& executor, std::unique_ptr<Stream> stream,
             Duration patience);

  Task<bool> handshake();

  // What has arrived. The reader removes what it uses.
  std::string& input() { return input_; }
  bool hung_up() const { return hung_up_; }

  // Returns on new input, a hang-up or `wake`; or, with false, at the deadline.
  Task<bool> wait(Time deadline);
  void wake() { signal_.cancel(); }

  Task<bool> write(std::string_view bytes);

  // Discards input until the client pauses. Closing with input unread would reset the connection,
  // and a client that is still sending would never see why it was refused.
  Task<> linger();

  Task<> shut_down();
  void close();

 private:
  static Task<> read_while_there_is_room(std::shared_ptr<Connection> self);
  void close_after(Duration time);
  void spare();

  std::unique_ptr<Stream> stream_;
  Duration patience_;
  asio::steady_timer signal_;
  asio::steady_timer watchdog_;
  std::string input_;
  bool reading_ = false;
  bool hung_up_ = false;
};

}  // namespace relight::http
