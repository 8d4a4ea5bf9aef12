#pragma once

#include <filesystem>
#include <string>

#include "common/base/clock.h"
#include "front/hub/hub.h"

namespace relight::hub {

// What the environment says, read as Hugging Face's own client reads it.
struct Config {
  std::filesystem::path cache;
  std::string endpoint;
  std::string token;
  bool offline = false;
  bool show_progress = true;
  Duration answer_timeout{};  // For a question about a repository.
  Duration stall_timeout{};   // For a download.
};

Config read_config(const Source& source);

}  // namespace relight::hub
