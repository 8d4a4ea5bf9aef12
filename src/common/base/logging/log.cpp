#include "common/base/logging/log.h"

#include <array>
#include <atomic>
#include <ctime>
#include <string>

#include "common/base/logging/log_output.h"
#include "common/base/utf8.h"

namespace relight::log {
namespace {

std::atomic<Level> threshold = Level::kInfo;

std::string escape_controls(std::string_view message) {
  std::string escaped;
  for (const char c : to_valid_utf8(message)) {
    if (static_cast<unsigned char>(c) < 0x20 || c == 0x7f) {
      escaped += fmt::format("\\x{:02x}", c);
    } else {
      escaped += c;
    }
  }
  return escaped;
}

}  // namespace

void set_level(Level level) { threshold = level; }

Level level() { return threshold; }

std::string format_line(Level level, std::string_view message) {
  static constexpr std::array kNames = {"DEBUG", "INFO", "WARNING", "ERROR"};
  const std::time_t seconds = std::time(nullptr);
  std::tm now{};
  ::localtime_r(&seconds, &now);
  return fmt::format("{} {:02}-{:02} {:02}:{:02}:{:02} {}\n", kNames.at(static_cast<size_t>(level)),
                     now.tm_mon + 1, now.tm_mday, now.tm_hour, now.tm_min, now.tm_sec,
                     escape_controls(message));
}

void write(Level level, std::string_view message) {
  if (level < threshold) return;
  output(format_line(level, message));
  // An error may be a process's last words.
  if (level == Level::kError) flush(std::chrono::milliseconds(250));
}

}  // namespace relight::log
