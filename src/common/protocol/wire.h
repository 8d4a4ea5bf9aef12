#pragma once

// Messages as bytes. Each family of messages is one variant, and the file that owns it instantiates
// these from codec.h.

#include <string>
#include <string_view>

#include "common/base/result.h"

namespace relight::protocol {

template <typename Message>
std::string encode(const Message& message);

// Accepts only what `encode` could have written. Time and memory are linear in `bytes`.
template <typename Message>
Result<Message> decode(std::string_view bytes);

}  // namespace relight::protocol
