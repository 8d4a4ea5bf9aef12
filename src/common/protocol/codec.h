#pragma once

// The definitions behind wire.h. Include it only where a family of messages is instantiated.

#include <string>
#include <string_view>

#include "common/protocol/serial.h"
#include "common/protocol/wire.h"

namespace relight::protocol {

template <typename Message>
std::string encode(const Message& message) {
  return encode_own(message);
}

template <typename Message>
Result<Message> decode(std::string_view bytes) {
  Message message;
  if (codec::read(bytes, message) && bytes.empty()) return message;
  return Error{.kind = ErrorKind::kInternal, .message = "a malformed message"};
}

}  // namespace relight::protocol

// Emits `encode` and `decode` for one family of messages, at global scope.
#define RELIGHT_DEFINE_CODEC(Message)                             \
  template std::string relight::protocol::encode(const Message&); \
  template relight::Result<Message> relight::protocol::decode<Message>(std::string_view)
