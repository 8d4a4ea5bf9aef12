#include "commands/bench/report.h"

#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "common/base/files/file.h"
#include "common/options/bindings.h"

namespace relight::bench {
namespace {

constexpr std::string_view kStandardOutput = "-";

}  // namespace

void Report::heading(std::string_view title) {
  table += fmt::format("{:-^51}\n", fmt::format(" {} ", title));
}

void Report::count(std::string_view label, std::string_view key, int64_t value) {
  table += fmt::format("{:<40} {:>10}\n", fmt::format("{}:", label), value);
  fields[key] = value;
}

void Report::figure(std::string_view label, std::string_view key, double value) {
  table += fmt::format("{:<40} {:>10.2f}\n", fmt::format("{}:", label), value);
  fields[key] = value;
}

options::Flag output_json_flag(std::string& path) {
  const auto assign = [&path](const options::Given& given) -> Result<void> {
    path = TRY(options::to_text(given));
    return path == kStandardOutput ? Result<void>() : check_writable(path);
  };
  return {"--output-json",
          {.placeholder = "FILE", .assign = assign},
          "Writes the figures there too. With `-`, prints them instead of the table."};
}

Result<void> check_writable(const std::filesystem::path& file) {
  std::error_code absent;
  if (std::filesystem::is_directory(file, absent)) {
    return configuration_error("{} is a folder. Name a file for the result.", file.string());
  }
  const std::filesystem::path folder = file.has_parent_path() ? file.parent_path() : ".";
  if (::access(folder.c_str(), W_OK) == 0) return {};
  return configuration_error("Cannot write {}: {}.", file.string(), std::strerror(errno));
}

Result<void> publish(const Report& report, const std::string& json_path) {
  const std::string json = to_json(report.fields) + "\n";
  fmt::print("{}", json_path == kStandardOutput ? json : report.table);
  std::fflush(stdout);
  if (json_path.empty() || json_path == kStandardOutput) return {};
  return replace_file(json_path, json);
}

}  // namespace relight::bench
