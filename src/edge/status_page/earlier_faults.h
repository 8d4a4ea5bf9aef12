#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/json.h"

namespace relight::status_page {

// What the latest crash reports in a folder say of the runs before this one.
class EarlierFaults {
 public:
  static constexpr size_t kRead = 8;

  // An empty path, a missing folder and a damaged report tell of no fault.
  explicit EarlierFaults(const std::filesystem::path& folder);

  // As /status lists them, oldest first.
  const json::array& listed() const { return listed_; }
  // Nothing if it is not listed, or its file has gone.
  std::optional<std::string> report(std::string_view id) const;

 private:
  json::array listed_;
  std::map<std::string, std::filesystem::path, std::less<>> files_;  // By id.
};

}  // namespace relight::status_page
