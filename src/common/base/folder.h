#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight {

// The files of a model, a tokenizer or an adapter. Readers take this in place of a path. A name may
// lead into a subfolder, and every failure is a configuration error that names the file.
class Folder {
 public:
  Folder() = default;
  Folder(std::filesystem::path path) : path_(std::move(path)) {}

  // For messages.
  const std::filesystem::path& path() const { return path_; }
  std::string path_of(std::string_view name) const { return path_ / name; }

  bool contains(std::string_view name) const;
  // The names in a subfolder that end with `suffix`, in order.
  std::vector<std::string> list(std::string_view subfolder, std::string_view suffix) const;

  Result<std::string> read(std::string_view name) const;
  // As `read_text_file` and `read_json_object` do.
  Result<std::string> read_text(std::string_view name) const;
  Result<json::object> read_json(std::string_view name) const;
  // Empty if there is no such file.
  Result<json::object> read_optional_json(std::string_view name) const;

 private:
  std::filesystem::path path_;
};

}  // namespace relight
