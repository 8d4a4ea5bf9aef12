#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/awaitable.hpp>
#include <memory>
#include <span>
#include <string_view>

#include "common/base/result.h"
#include "common/base/unique_fd.h"
#include "common/options/settings.h"

namespace relight::http {

namespace asio = boost::asio;

template <typename T = void>
using Task = asio::awaitable<T>;

// A connection's bytes, over TCP or a Unix socket, with or without TLS. One read and one write may
// be pending at once. Why an operation failed is of no use to the server, so it is not reported.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual Task<bool> handshake() = 0;

  // The number of bytes, or 0 if the connection has ended.
  virtual Task<size_t> read_some(std::span<char> into) = 0;
  virtual Task<size_t> write_some(std::string_view bytes) = 0;

  // Tells the peer that nothing more will come.
  virtual Task<> shut_down() = 0;

  // Ends whatever is pending.
  virtual void close() = 0;
};

// Makes a stream of each accepted socket.
class Transport {
 public:
  // Fails if a TLS file cannot be used.
  static Result<std::unique_ptr<Transport>> create(const options::HttpSettings& settings);

  virtual ~Transport() = default;
  virtual std::unique_ptr<Stream> wrap(const asio::any_io_executor& executor, int family,
                                       UniqueFd socket) = 0;
};

}  // namespace relight::http
