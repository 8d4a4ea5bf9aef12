#include "edge/http/connection.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "edge/http/request.h"

namespace relight::http {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kReadBytes = size_t{16} << 10;
constexpr size_t kMaxUnusedInput = 2 * kMaxHeadBytes;

}  // namespace

Connection::Connection(const asio::any_io_executor& executor, std::unique_ptr<Stream> stream,
                       Duration patience)
    : stream_(std::move(stream)), patience_(patience), signal_(executor), watchdog_(executor) {}

Task<bool> Connection::handshake() {
  close_after(patience_);
  const bool done = co_await stream_->handshake();
  spare();
  co_return done;
}

Task<bool> Connection::wait(Time deadline) {
  if (!reading_ && !hung_up_ && input_.size() < kMaxUnusedInput) {
    reading_ = true;
    asio::co_spawn(signal_.get_executor(), read_while_there_is_room(shared_from_this()),
                   asio::detached);
  }
  boost::system::error_code woken;
  signal_.expires_at(deadline);
  co_await signal_.async_wait(asio::redirect_error(asio::use_awaitable, woken));
  co_return woken.failed();
}

Task<> Connection::read_while_there_is_room(std::shared_ptr<Connection> self) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(kReadBytes);
  const std::span<char> room(buffer.get(), kReadBytes);
  while (!self->hung_up_ && self->input_.size() < kMaxUnusedInput) {
    const size_t count = co_await self->stream_->read_some(room);
    self->input_.append(buffer.get(), count);
    self->hung_up_ |= count == 0;
    self->wake();
  }
  self->reading_ = false;
}

Task<bool> Connection::write(std::string_view bytes) {
  while (!bytes.empty()) {
    close_after(patience_);
    const size_t count = co_await stream_->write_some(bytes);
    spare();
    if (count == 0) {
      close();
      co_return false;
    }
    bytes.remove_prefix(count);
  }
  co_return true;
}

Task<> Connection::linger() {
  const Time end = Clock::now() + 10s;
  bool sending = true;
  while (sending && !hung_up_ && Clock::now() < end) {
    input_.clear();
    sending = co_await wait(Clock::now() + 500ms);
  }
}

Task<> Connection::shut_down() {
  close_after(500ms);
  co_await stream_->shut_down();
  close();
}

void Connection::close() {
  hung_up_ = true;
  stream_->close();
  spare();
  wake();
}

void Connection::close_after(Duration time) {
  watchdog_.expires_after(time);
  watchdog_.async_wait([weak = weak_from_this()](const boost::system::error_code& cancelled) {
    const auto self = cancelled ? nullptr : weak.lock();
    // It may have been spared after the timer fired, and before this ran.
    if (self && self->watchdog_.expiry() <= Clock::now()) self->close();
  });
}

void Connection::spare() { watchdog_.expires_at(Time::max()); }

}  // namespace relight::http
