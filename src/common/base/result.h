#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

namespace relight {

enum class ErrorKind : uint8_t {
  kInternal,
  kInvalidRequest,        // The caller must change what it sent.
  kNotFound,              // An unknown model, adapter or route.
  kUnauthorized,          // A missing or wrong API key.
  kTooLarge,              // Input past a stated limit of size.
  kOverloaded,            // A bounded queue is full; the same request may succeed later.
  kUnavailable,           // Starting, draining or failed.
  kRequestCrashesWorker,  // Shown to kill workers by itself.
  kConfiguration,         // A flag or checkpoint that trying again will not cure.
  kSystem,                // The operating system, or a peer, refused.
  kOutOfMemory,           // An allocation that the budget allowed failed.
  kDevice,                // The device is unusable in this process.
  kDeviceMemory,          // The device reports damage to its memory (ECC).
};

// An expected failure. The message is for the user: it names the cause and, if it can, the cure.
struct Error {
  ErrorKind kind = ErrorKind::kInternal;
  std::string message;
  std::string param;  // The request field at fault, if one is.

  bool operator==(const Error&) const = default;
};

template <typename... Args>
Error make_error(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  return {.kind = kind, .message = fmt::format(format, std::forward<Args>(args)...)};
}

template <typename... Args>
Error configuration_error(fmt::format_string<Args...> format, Args&&... args) {
  return make_error(ErrorKind::kConfiguration, format, std::forward<Args>(args)...);
}

template <typename... Args>
Error invalid_request(std::string_view param, fmt::format_string<Args...> format, Args&&... args) {
  return {.kind = ErrorKind::kInvalidRequest,
          .message = fmt::format(format, std::forward<Args>(args)...),
          .param = std::string(param)};
}

// "Cannot <action>: <what errno says>."
Error errno_error(std::string_view action);

template <typename T>
class [[nodiscard]] Result {
 public:
  template <typename U = T>
    requires(std::is_convertible_v<U, T> && !std::is_same_v<std::remove_cvref_t<U>, Error> &&
             !std::is_same_v<std::remove_cvref_t<U>, Result>)
  Result(U&& value) : state_(std::in_place_index<0>, std::forward<U>(value)) {}
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }

  T& operator*() & { return std::get<0>(state_); }
  const T& operator*() const& { return std::get<0>(state_); }
  T&& operator*() && { return std::get<0>(std::move(state_)); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }

  const Error& error() const { return std::get<1>(state_); }

 private:
  std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  void operator*() const {}
  const Error& error() const { return error_.value(); }

 private:
  std::optional<Error> error_;
};

}  // namespace relight

// The value of a Result, or an early return of its error:
//   const std::string text = TRY(read_file(path));
// In a braced initializer it may not follow a member that owns something: GCC 12 would leak it.
#define TRY(...)                                \
  ({                                            \
    auto try_result = (__VA_ARGS__);            \
    if (!try_result) return try_result.error(); \
    *std::move(try_result);                     \
  })
