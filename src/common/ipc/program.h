#pragma once

#include <filesystem>
#include <string>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::ipc {

class Estate;

// A program that is run from its open file, so that an upgrade or a removal cannot affect it.
class Program {
 public:
  // It is no error if there is none.
  static Result<Program> open(const std::filesystem::path& path);
  // The file that the estate's first front opened at that path.
  static Result<Program> open(const std::filesystem::path& path, Estate& estate);
  // One that the parent opened. `path` only names it.
  static Program adopt(std::filesystem::path path, UniqueFd file);

  Program() = default;

  const std::filesystem::path& path() const { return path_; }
  int fd() const { return file_.get(); }

  // That it is there, and as it was. The kernel refuses a write to a program only while it runs.
  Result<void> check_unchanged() const;

 private:
  std::filesystem::path path_;
  UniqueFd file_;
  std::string first_stamp_;
};

}  // namespace relight::ipc
