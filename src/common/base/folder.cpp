#include "common/base/folder.h"

#include <algorithm>

#include "common/base/file.h"

namespace relight {

bool Folder::contains(std::string_view name) const {
  std::error_code absent;
  return std::filesystem::exists(path_ / name, absent);
}

std::vector<std::string> Folder::list(std::string_view subfolder, std::string_view suffix) const {
  std::vector<std::string> names;
  std::error_code absent;
  for (const std::filesystem::path& entry :
       std::filesystem::directory_iterator(path_ / subfolder, absent)) {
    if (entry.native().ends_with(suffix)) names.push_back(subfolder / entry.filename());
  }
  std::ranges::sort(names);
  return names;
}

Result<std::string> Folder::read(std::string_view name) const {
  Result<std::string> bytes = read_file(path_ / name);
  if (!bytes) return configuration_error("{}", bytes.error().message);
  return bytes;
}

Result<std::string> Folder::read_text(std::string_view name) const {
  return as_plain_text(TRY(read(name)));
}

Result<json::object> Folder::read_json(std::string_view name) const {
  return parse_json_object(TRY(read_text(name)), path_of(name));
}

Result<json::object> Folder::read_optional_json(std::string_view name) const {
  if (!contains(name)) return json::object();
  return read_json(name);
}

}  // namespace relight
