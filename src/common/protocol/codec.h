#pragma once

// The definitions behind wire.h. A struct is its fields in order, a sequence has its length in
// front, and numbers are as they lie in memory, since both ends are the same build.

#include <boost/pfr/core.hpp>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "common/protocol/wire.h"

namespace relight::protocol {

// An enum can be sent once this is specialized as its last enumerator.
template <typename Enum>
inline constexpr std::nullopt_t kLastOf = std::nullopt;

template <>
inline constexpr ErrorKind kLastOf<ErrorKind> = ErrorKind::kDeviceMemory;

namespace codec {

template <typename T, template <typename...> typename Template>
inline constexpr bool kIsA = false;
template <template <typename...> typename Template, typename... Arguments>
inline constexpr bool kIsA<Template<Arguments...>, Template> = true;

// Every bit pattern is one of its values.
template <typename T>
concept Number = std::is_arithmetic_v<T> && !std::is_same_v<T, bool>;

template <typename T>
concept Sequence = kIsA<T, std::vector> || kIsA<T, std::basic_string>;

template <typename T>
void write(std::string& out, const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (Sequence<T>) {
    write(out, static_cast<uint32_t>(value.size()));
    if constexpr (Number<typename T::value_type>) {
      out.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
    } else {
      for (const auto& element : value) write(out, element);
    }
  } else if constexpr (kIsA<T, std::variant>) {
    write(out, static_cast<uint8_t>(value.index()));
    std::visit([&](const auto& alternative) { write(out, alternative); }, value);
  } else {
    boost::pfr::for_each_field(value, [&](const auto& field) { write(out, field); });
  }
}

inline bool take(std::string_view& in, void* out, size_t size) {
  if (size > in.size()) return false;
  if (size > 0) std::memcpy(out, in.data(), size);
  in.remove_prefix(size);
  return true;
}

template <typename T>
bool read(std::string_view& in, T& value);

// Memory is taken only for elements that are really there, whatever the length claims.
template <Sequence T>
bool read_sequence(std::string_view& in, T& sequence) {
  using Element = typename T::value_type;
  static_assert(!std::is_empty_v<Element>);
  uint32_t size = 0;
  if (!read(in, size)) return false;
  if constexpr (Number<Element>) {
    if (size > in.size() / sizeof(Element)) return false;
    sequence.resize(size);
    return take(in, sequence.data(), size * sizeof(Element));
  } else {
    while (sequence.size() < size) {
      if (!read(in, sequence.emplace_back())) return false;
    }
    return true;
  }
}

template <size_t kIndex = 0, typename Variant>
bool read_alternative(std::string_view& in, size_t index, Variant& variant) {
  if constexpr (kIndex == std::variant_size_v<Variant>) {
    return false;
  } else {
    return index == kIndex ? read(in, variant.template emplace<kIndex>())
                           : read_alternative<kIndex + 1>(in, index, variant);
  }
}

template <typename T>
bool read_up_to(std::string_view& in, T last, T& value) {
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint32_t>;
  static_assert(sizeof(Bits) == sizeof(T));
  Bits bits = 0;
  if (!read(in, bits) || bits > static_cast<Bits>(last)) return false;
  value = static_cast<T>(bits);
  return true;
}

template <typename T>
bool read(std::string_view& in, T& value) {
  if constexpr (Number<T>) {
    return take(in, &value, sizeof value);
  } else if constexpr (std::is_same_v<T, bool>) {
    return read_up_to(in, true, value);
  } else if constexpr (std::is_enum_v<T>) {
    return read_up_to(in, kLastOf<T>, value);
  } else if constexpr (Sequence<T>) {
    return read_sequence(in, value);
  } else if constexpr (kIsA<T, std::variant>) {
    uint8_t index = 0;
    return read(in, index) && read_alternative(in, index, value);
  } else {
    bool good = true;
    boost::pfr::for_each_field(value, [&](auto& field) { good = good && read(in, field); });
    return good;
  }
}

}  // namespace codec

template <typename Message>
std::string encode(const Message& message) {
  std::string bytes;
  codec::write(bytes, message);
  return bytes;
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
