#pragma once

// A client that asks for thinking to be omitted sends its blocks back with no text. As at
// Anthropic, the signature then carries the text, so that the model keeps its train of thought
// between tool calls, and its next prompt is the one in the cache. It is encoded, not secret.

#include <string>
#include <string_view>

namespace relight::api {

std::string signature_holding(std::string_view thinking);

// Empty for any other signature.
std::string thinking_held_by(std::string_view signature);

}  // namespace relight::api
