#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/result.h"
#include "front/text/chat.h"
#include "front/text/templates/traits.h"

namespace relight::text {

// How a chat's pictures are given to a template.
struct Illustration {
  // In lists of parts: in every turn, only in the user's, or in none.
  enum class Form : uint8_t { kParts, kPartsOfUser, kText };

  Form form = Form::kParts;
  std::string_view in_text;
  std::vector<size_t> order;  // Filled in: turns may have been regrouped.
};

// A template's `messages`: content of the form that it takes, and each call's arguments parsed.
Result<json::array> to_conversation(const Chat& chat, const TemplateTraits& traits,
                                    Illustration* illustration);

// Its `tools`.
json::array to_listed_tools(const Chat& chat, const TemplateTraits& traits);

// Sets a template's variables from `kwargs`, with those that steer thinking as it spells them.
Result<void> set_template_kwargs(const json::object& kwargs, const TemplateTraits& traits,
                                 bool translated, json::object& variables);

}  // namespace relight::text
