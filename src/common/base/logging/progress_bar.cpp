#include "common/base/logging/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/logging/log_output.h"

namespace relight {
namespace {

using namespace std::chrono_literals;

constexpr int kBarWidth = 20;

int terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(std::string label, int64_t total, Unit unit, int64_t done)
    : label_(std::move(label)),
      total_(total),
      done_before_(done),
      unit_(unit),
      on_terminal_(::isatty(STDERR_FILENO) != 0 && log::level() <= log::Level::kInfo),
      began_(std::chrono::steady_clock::now()),
      done_(done),
      last_drawn_(began_) {}

ProgressBar::~ProgressBar() {
  draw(std::chrono::steady_clock::now());
  if (on_terminal_) log::output("\n");
}

void ProgressBar::advance(int64_t amount) {
  const std::lock_guard lock(mutex_);
  done_ += amount;
  const Time now = std::chrono::steady_clock::now();
  if (now - last_drawn_ >= (on_terminal_ ? 100ms : 5000ms)) draw(now);
}

std::string ProgressBar::amount_text(double amount) const {
  if (unit_ == Unit::kItems) return fmt::format("{:.0f}", amount);
  return amount < 1e9 ? fmt::format("{:.1f} MB", amount / 1e6)
                      : fmt::format("{:.1f} GB", amount / 1e9);
}

void ProgressBar::draw(Time now) {
  last_drawn_ = now;
  const double share = total_ > 0 ? std::clamp(static_cast<double>(done_) / total_, 0.0, 1.0) : 1;
  const double rate =
      std::max<int64_t>(done_ - done_before_, 0) / (to_seconds(now - began_) + 1e-3);
  const std::string figures = fmt::format(
      "{}% ({} of {}, {}/s)", static_cast<int>(share * 100), amount_text(done_),
      amount_text(total_), unit_ == Unit::kItems ? fmt::format("{:.1f}", rate) : amount_text(rate));
  if (!on_terminal_) {
    log::info("{}: {}", label_, figures);
    return;
  }
  const std::string bar(static_cast<size_t>(share * kBarWidth), '#');
  std::string line = fmt::format("{} [{:{}}] {}", label_, bar, kBarWidth, figures);
  // A line that wraps cannot be drawn over.
  line.resize(std::min<size_t>(line.size(), terminal_width() - 1));
  log::output(fmt::format("\r{}\x1b[K", line));
}

}  // namespace relight
