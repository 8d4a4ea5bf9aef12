#pragma once

#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/files/file.h"
#include "common/base/json.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight {

inline std::filesystem::path fixture(std::string_view name) {
  return std::filesystem::path("tests/fixtures") / name;
}

inline std::string safetensors_file(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length)
      .append(header)
      .append(data);
}

// Its header and its data.
inline std::pair<std::string, std::string> split_safetensors(const std::string& file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  return {file.substr(sizeof length, length), file.substr(sizeof length + length)};
}

// A fixture that a test may change.
class CheckpointCopy : public TempFolder {
 public:
  explicit CheckpointCopy(std::string_view name) {
    std::filesystem::copy(fixture(name), path(), std::filesystem::copy_options::recursive);
  }

  // `changes` is a JSON object whose members replace the file's.
  void edit(const std::string& file, std::string_view changes) const {
    json::object object = must(read_json_object(path() / file));
    const json::value parsed = must(parse_json(changes));
    for (const auto& member : parsed.as_object()) object[member.key()] = member.value();
    write(file, to_json(object));
  }

  // Replaces a part of every tensor's name that has it.
  void rename_tensors(std::string_view from, std::string_view to,
                      const std::string& file = "model.safetensors") const {
    auto [header, data] = split_safetensors(must(read_file(path() / file)));
    for (size_t at = 0; (at = header.find(from, at)) != std::string::npos; at += to.size()) {
      header.replace(at, from.size(), to);
    }
    write(file, safetensors_file(header, data));
  }
};

}  // namespace relight
