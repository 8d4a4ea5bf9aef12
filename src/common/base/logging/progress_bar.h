#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "common/base/clock.h"

namespace relight {

// On standard error: a bar on a terminal, and otherwise a log line every few seconds. Any thread
// may advance it. It is silent if the log's level is above info.
class ProgressBar {
 public:
  enum class Unit : uint8_t { kItems, kBytes };

  // `done` was finished earlier, and does not count towards the rate.
  ProgressBar(std::string label, int64_t total, Unit unit, int64_t done = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // A negative amount takes work back.
  void advance(int64_t amount);

 private:
  std::string amount_text(double amount) const;
  void draw(Time now);

  const std::string label_;
  const int64_t total_;
  const int64_t done_before_;
  const Unit unit_;
  const bool on_terminal_;
  const Time began_;

  std::mutex mutex_;
  int64_t done_;
  Time last_drawn_;
};

}  // namespace relight
