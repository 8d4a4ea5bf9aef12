#include "common/calls/messages.h"

#include <gtest/gtest.h>

#include <utility>

#include "common/base/files/held_file.h"
#include "common/protocol/serial.h"

namespace relight::calls {
namespace {

// Spells a type's layout: its numbers by size, and what nests in what.
template <typename T>
std::string layout_of() {
  using protocol::codec::kIsA;
  if constexpr (std::is_arithmetic_v<T>) {
    return fmt::format("{}{}", std::is_floating_point_v<T> ? 'f' : 'i', sizeof(T));
  } else if constexpr (protocol::codec::Sequence<T>) {
    return '[' + layout_of<typename T::value_type>() + ']';
  } else if constexpr (kIsA<T, std::optional>) {
    return '?' + layout_of<typename T::value_type>();
  } else if constexpr (kIsA<T, std::pair>) {
    return layout_of<typename T::first_type>() + layout_of<typename T::second_type>();
  } else if constexpr (std::is_same_v<T, Duration>) {
    return "d";
  } else if constexpr (kIsA<T, std::variant>) {
    return []<typename... Each>(std::variant<Each...>*) {
      return ((layout_of<Each>() + '|') + ...);
    }(static_cast<T*>(nullptr));
  } else {
    std::string fields;
    boost::pfr::for_each_field(T{},
                               [&]<typename Field>(const Field&) { fields += layout_of<Field>(); });
    return '{' + fields + '}';
  }
}

// An edge that is running would misread a front that changed these. If you must, raise kVersion.
TEST(Messages, TheirLayoutIsThatOfTheirVersion) {
  const std::string layout = layout_of<Version>() + layout_of<ToFront>() + layout_of<Batch>() +
                             layout_of<EstateRequest>() + layout_of<EstateAnswer>();
  EXPECT_EQ(fmt::format("{} {:x}", kVersion, digest_bytes(layout)), "1 d54b7b0050b8079c");
}

}  // namespace
}  // namespace relight::calls
