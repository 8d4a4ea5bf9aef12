#pragma once

#include <optional>
#include <string>

#include "common/base/function_ref.h"
#include "common/ipc/lending/estate.h"
#include "common/protocol/serial.h"

namespace relight::ipc {

template <typename T>
Result<std::optional<T>> recall(Estate& estate, const std::string& name) {
  const std::optional<std::string> bytes = TRY(estate.read(name));
  if (!bytes) return std::nullopt;
  return TRY(protocol::decode_own<T>(*bytes));
}

// What `find_out` told the first front, whatever it would say now.
template <typename T>
Result<T> remember(Estate& estate, const std::string& name, FunctionRef<Result<T>()> find_out) {
  if (std::optional<T> known = TRY(recall<T>(estate, name))) return *std::move(known);
  T value = TRY(find_out());
  TRY(estate.write(name, protocol::encode_own(value)));
  return value;
}

}  // namespace relight::ipc
