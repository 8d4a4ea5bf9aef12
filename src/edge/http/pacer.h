#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <deque>
#include <functional>

namespace relight::http {

// Runs tasks on the I/O thread, in order, a few at a time. One step may wake thousands of streams;
// if all were posted at once, a probe would wait behind them at each of its own steps.
class Pacer {
 public:
  explicit Pacer(boost::asio::any_io_executor executor) : executor_(std::move(executor)) {}

  // The task must be quick, and must not post another.
  void post(std::function<void()> task);

 private:
  void schedule();
  void run_some();

  boost::asio::any_io_executor executor_;
  std::deque<std::function<void()>> tasks_;
};

}  // namespace relight::http
