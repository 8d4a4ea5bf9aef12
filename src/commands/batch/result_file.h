#pragma once

// The output is its own record of progress. Result n answers request n, and its id names the
// format, its origin and that request, so a later run can prove that it continues the same work.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "commands/batch/line_reader.h"
#include "commands/batch/origin.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::batch {

struct Tally {
  int64_t answered = 0;
  int64_t failed = 0;  // Of those.
};

class ResultFile {
 public:
  // Creates or locks the file, and moves `requests` past those that it answers. It fails, changing
  // nothing, if the file holds anything else.
  static Result<ResultFile> open(const std::filesystem::path& path, std::string origin_in_version_1,
                                 LineReader& requests);

  // Call it before appending. It fails, changing nothing, if the results have another origin, and
  // otherwise removes one that was cut short.
  Result<void> continue_with(const Origin& origin);

  // `index` counts requests from 0.
  std::string id_for(int64_t index, const Line& request) const;

  Result<void> append(std::string result);
  Result<void> sync() const;

  const Tally& tally() const { return tally_; }

 private:
  ResultFile(std::filesystem::path path, std::string origin_in_version_1, UniqueFd file);

  Result<void> resume(LineReader& requests);
  Result<std::string> read_id_prefix(const Line& result);
  Error refusal(std::string_view reason) const;
  void count(std::string_view result);

  std::filesystem::path path_;
  std::string origin_in_version_1_;
  UniqueFd file_;
  std::optional<Origin> origin_;
  bool has_version_1_ = false;
  std::optional<int64_t> cut_short_at_;
  Tally tally_;
};

}  // namespace relight::batch
