#pragma once

// Values as bytes. A struct is its fields in order, a sequence has its length in
// front, and numbers are as they lie in memory.

#include <boost/pfr/core.hpp>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/result.h"

namespace relight::protocol {

// An enum can be sent once this is specialized as its last enumerator.
template <typename Enum>
inline constexpr std::nullopt_t kLastOf = std::nullopt;

template <>
inline constexpr ErrorKind kLastOf<ErrorKind> = ErrorKind::kDeviceMemory;

namespace codec {

// Specialize it for a class that is no aggregate, with `write(value)` and `read(text, value)`.
template <typename T>
struct AsText;

template <typename T>
concept HasText = requires(const T& value) { AsText<T>::write(value); };

// Bytes that this very build wrote, whose enums therefore need no bounds.
struct OwnBytes : std::string_view {};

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
  } else if constexpr (kIsA<T, std::optional>) {
    write(out, value.has_value());
    if (value) write(out, *value);
  } else if constexpr (kIsA<T, std::map>) {
    write(out, static_cast<uint32_t>(value.size()));
    for (const auto& entry : value) write(out, entry);
  } else if constexpr (kIsA<T, std::pair>) {
    write(out, value.first);
    write(out, value.second);
  } else if constexpr (kIsA<T, std::chrono::duration>) {
    write(out, value.count());
  } else if constexpr (HasText<T>) {
    write(out, AsText<T>::write(value));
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

template <typename Bytes, typename T>
bool read(Bytes& in, T& value);

// Memory is taken only for elements that are really there, whatever the length claims.
template <typename Bytes, Sequence T>
bool read_sequence(Bytes& in, T& sequence) {
  using Element = typename T::value_type;
  static_assert(!std::is_empty_v<Element>);
  uint32_t size = 0;
  if (!read(in, size)) return false;
  if constexpr (Number<Element>) {
    if (size > in.size() / sizeof(Element)) return false;
    sequence.resize(size);
    return take(in, sequence.data(), size * sizeof(Element));
  } else {
    sequence.clear();  // A member may have a default.
    while (sequence.size() < size) {
      if (!read(in, sequence.emplace_back())) return false;
    }
    return true;
  }
}

template <size_t kIndex = 0, typename Bytes, typename Variant>
bool read_alternative(Bytes& in, size_t index, Variant& variant) {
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

template <typename Bytes, typename T>
bool read(Bytes& in, T& value) {
  if constexpr (Number<T> || (std::is_enum_v<T> && std::is_same_v<Bytes, OwnBytes>)) {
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
  } else if constexpr (kIsA<T, std::optional>) {
    bool is_there = false;
    value.reset();
    return read(in, is_there) && (!is_there || read(in, value.emplace()));
  } else if constexpr (kIsA<T, std::map>) {
    std::vector<std::pair<typename T::key_type, typename T::mapped_type>> entries;
    if (!read(in, entries)) return false;
    value = T(entries.begin(), entries.end());
    return true;
  } else if constexpr (kIsA<T, std::pair>) {
    return read(in, value.first) && read(in, value.second);
  } else if constexpr (kIsA<T, std::chrono::duration>) {
    typename T::rep count = 0;
    if (!read(in, count)) return false;
    value = T(count);
    return true;
  } else if constexpr (HasText<T>) {
    std::string text;
    return read(in, text) && AsText<T>::read(text, value);
  } else {
    bool good = true;
    boost::pfr::for_each_field(value, [&](auto& field) { good = good && read(in, field); });
    return good;
  }
}

}  // namespace codec

// These two are for what a process leaves to the next of its own build, and take any plain type.
template <typename T>
std::string encode_own(const T& value) {
  std::string bytes;
  codec::write(bytes, value);
  return bytes;
}

template <typename T>
Result<T> decode_own(std::string_view bytes) {
  codec::OwnBytes in{bytes};
  T value{};
  if (codec::read(in, value) && in.empty()) return value;
  return Error{.kind = ErrorKind::kInternal, .message = "What the last front left is damaged."};
}

}  // namespace relight::protocol
