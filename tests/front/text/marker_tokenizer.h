#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "front/text/parsers/markup.h"
#include "tests/front/text/fixtures.h"
#include "tests/support/temp_folder.h"

namespace relight::text {

// The byte-level fixture, with each of these markers as a special token.
inline Tokenizer tokenizer_with(const std::vector<std::string_view>& markers) {
  json::object file = must(read_json_object(kFixtures / "tokenizers/byte_level/tokenizer.json"));
  json::array& added = file["added_tokens"].as_array();
  added.resize(3);  // Without <tool_call> and its closer.
  size_t id = file["model"].at("vocab").as_object().size();
  for (const std::string_view marker : markers) {
    json::value token = added[0];
    token.at("id") = id++;
    token.at("content") = marker;
    added.push_back(std::move(token));
  }
  const TempFolder folder;
  folder.write("tokenizer.json", to_json(file));
  return must(Tokenizer::load(folder.path()));
}

inline std::vector<std::string_view> every_marker() {
  std::vector<std::string_view> markers;
  const auto add = [&](const std::vector<std::string_view>& more) {
    markers.insert(markers.end(), more.begin(), more.end());
  };
  for (const ToolFormat& format : tool_formats()) add(markers_of(&format, nullptr));
  for (const ReasoningFormat& format : reasoning_formats()) add(markers_of(nullptr, &format));
  std::ranges::sort(markers);
  markers.erase(std::ranges::unique(markers).begin(), markers.end());
  return markers;
}

}  // namespace relight::text
