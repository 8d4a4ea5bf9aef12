#pragma once

#include "common/base/json.h"
#include "common/base/result.h"
#include "front/text/chat.h"
#include "front/text/templates/traits.h"

namespace relight::text {

// A template's `messages`: content of the form that it takes, and each call's arguments parsed.
Result<json::array> to_conversation(const Chat& chat, const TemplateTraits& traits);

// Its `tools`.
json::array to_listed_tools(const Chat& chat, const TemplateTraits& traits);

// Sets a template's variables from `kwargs`, with those that steer thinking as it spells them.
Result<void> set_template_kwargs(const json::object& kwargs, const TemplateTraits& traits,
                                 bool translated, json::object& variables);

}  // namespace relight::text
