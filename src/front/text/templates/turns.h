#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::text {

struct ContentPart {
  enum class Kind : uint8_t { kText, kToolReference, kPicture };

  Kind kind = Kind::kText;
  std::string text;    // Or the tool's name.
  size_t picture = 0;  // Counting the chat's pictures.
};

// One message of a Chat, checked, and without the fields that vLLM gives no template.
struct Turn {
  std::string role;
  std::vector<ContentPart> parts;
  json::array calls;  // As they came. Each has a function with a name.
  std::optional<std::string> reasoning;
  std::optional<std::string> call_id;  // Of the call that a tool's result answers.
  std::optional<std::string> name;
  bool is_one_text = false;  // Its parts are joined, even for a template that takes a list.

  bool instructs() const { return role == "system" || role == "developer"; }
  bool has_pictures() const {
    return std::ranges::count(parts, ContentPart::Kind::kPicture, &ContentPart::kind) > 0;
  }
};

using Turns = std::vector<Turn>;

Result<Turns> read_turns(const json::array& messages, bool takes_pictures = false);

}  // namespace relight::text
