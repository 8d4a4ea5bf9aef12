#include "common/base/log.h"

#include <spdlog/details/os.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <string>

#include "common/base/utf8.h"

namespace relight::log {
namespace {

std::atomic<Level> threshold = Level::kInfo;

spdlog::logger& logger() {
  // Never destroyed: other threads may log while the process exits.
  static auto* const instance = [] {
    auto* made = new spdlog::logger("relight", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%v");
    return made;
  }();
  return *instance;
}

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

void write(Level level, std::string_view message) {
  if (level < threshold) return;
  static constexpr std::array kNames = {"DEBUG", "INFO", "WARNING", "ERROR"};
  const std::tm now = spdlog::details::os::localtime();
  logger().info("{} {:02}-{:02} {:02}:{:02}:{:02} {}", kNames.at(static_cast<size_t>(level)),
                now.tm_mon + 1, now.tm_mday, now.tm_hour, now.tm_min, now.tm_sec,
                escape_controls(message));
}

}  // namespace relight::log
