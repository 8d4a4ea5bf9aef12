#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/base/result.h"
#include "common/options/flag.h"

namespace relight::bench {

// A benchmark's figures, as a table for people and as JSON for scripts.
struct Report {
  std::string table;
  json::object fields;

  void heading(std::string_view title);
  void count(std::string_view label, std::string_view key, int64_t value);
  void figure(std::string_view label, std::string_view key, double value);
};

// The binding fails if the file could not be written, so that no run is made in vain.
options::Flag output_json_flag(std::string& path);
Result<void> check_writable(const std::filesystem::path& file);

// Prints the table, and writes the JSON if there is a path. With "-" it prints only the JSON.
Result<void> publish(const Report& report, const std::string& json_path);

}  // namespace relight::bench
