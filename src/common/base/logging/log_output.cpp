#include "common/base/logging/log_output.h"

#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace relight::log {
namespace {

constexpr size_t kMostQueuedBytes = size_t{1} << 20;
constexpr Duration kFlushAtExit = std::chrono::seconds(1);

std::atomic<uint64_t> lines_dropped = 0;

// One write, if it can be, so that the lines of several processes do not mix.
void write_or_count(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(STDERR_FILENO, text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(count);
    } else if (errno == EAGAIN) {  // Whoever shares the pipe has made it non-blocking.
      pollfd room{.fd = STDERR_FILENO, .events = POLLOUT};
      ::poll(&room, 1, -1);
    } else if (errno != EINTR) {
      ++lines_dropped;
      return;
    }
  }
}

class LineQueue {
 public:
  void push(std::string text) {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(has_thread_, true)) start_thread();
    // Once it has begun, dropping lasts until the queue is empty, so that the log has one gap.
    if (gap_ > 0 || bytes_ >= kMostQueuedBytes) {
      ++gap_;
      ++lines_dropped;
      return;
    }
    bytes_ += text.size();
    lines_.push_back(std::move(text));
    has_lines_.notify_one();
  }

  void flush(Duration patience) {
    std::unique_lock lock(mutex_);
    if (!is_stalled_)
      is_stalled_ = !is_empty_.wait_for(lock, patience, [&] { return bytes_ == 0; });
  }

 private:
  // It takes no signal: the keeper reads SIGCHLD from a descriptor, and SIGPIPE would end all.
  void start_thread() {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread([this] { write_lines(); }).detach();
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void write_lines() {
    for (std::unique_lock lock(mutex_);;) {
      has_lines_.wait(lock, [&] { return !lines_.empty(); });
      const std::string text = std::move(lines_.front());
      lines_.pop_front();
      lock.unlock();
      write_or_count(text);
      lock.lock();
      bytes_ -= text.size();
      if (bytes_ > 0) continue;
      if (gap_ > 0) {
        lines_.push_back(format_line(
            Level::kWarning, fmt::format("{} lines are missing here, since nothing read the log.",
                                         std::exchange(gap_, 0))));
        bytes_ = lines_.back().size();
      } else {
        is_stalled_ = false;
        is_empty_.notify_all();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable has_lines_;
  std::condition_variable is_empty_;
  std::deque<std::string> lines_;
  size_t bytes_ = 0;  // With the line that is being written.
  uint64_t gap_ = 0;
  bool has_thread_ = false;
  bool is_stalled_ = false;
};

// Never destroyed, since other threads may log while the process exits. A forked child, as in
// Python, has neither the thread nor a mutex that it can trust.
LineQueue& line_queue() {
  static LineQueue* queue = [] {
    ::pthread_atfork(nullptr, nullptr, [] { queue = new LineQueue; });
    std::atexit([] { queue->flush(kFlushAtExit); });
    return new LineQueue;
  }();
  return *queue;
}

}  // namespace

void output(std::string text) {
  struct stat status{};
  if (::fstat(STDERR_FILENO, &status) != 0 || S_ISREG(status.st_mode)) return write_or_count(text);
  line_queue().push(std::move(text));
}

void flush(Duration patience) { line_queue().flush(patience); }

uint64_t dropped_lines() { return lines_dropped; }

}  // namespace relight::log
