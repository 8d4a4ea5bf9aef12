#pragma once

// The output is its own record of progress. Result n answers request n, and its id names the
// format, the model and that request, so a later run can prove that it continues the same work.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "commands/batch/line_reader.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::batch {

// A stable 64-bit digest.
uint64_t digest(std::string_view text);

struct Tally {
  int64_t answered = 0;
  int64_t failed = 0;  // Of those.
};

class ResultFile {
 public:
  // Creates or locks the file, and moves `requests` past those that it answers. It removes a result
  // that was cut short, and fails, changing nothing, if the file holds anything else.
  static Result<ResultFile> open(const std::filesystem::path& path, std::string_view model,
                                 LineReader& requests);

  // `index` counts requests from 0.
  std::string id_for(int64_t index, const Line& request) const;

  Result<void> append(std::string result);
  Result<void> sync() const;

  const Tally& tally() const { return tally_; }

 private:
  ResultFile(std::filesystem::path path, std::string_view model, UniqueFd file);

  Result<void> resume(LineReader& requests);
  Result<void> check_origin(const Line& result) const;
  Error refusal(std::string_view reason) const;
  void count(std::string_view result);

  std::filesystem::path path_;
  std::string id_prefix_;
  UniqueFd file_;
  Tally tally_;
};

}  // namespace relight::batch
