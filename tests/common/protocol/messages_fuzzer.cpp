// Whatever decodes must encode to the same bytes, and nothing may crash.

#include "common/base/check.h"
#include "common/protocol/messages.h"
#include "common/protocol/wire.h"

namespace {

template <typename Message>
void check_round_trip(std::string_view bytes) {
  if (const auto message = relight::protocol::decode<Message>(bytes)) {
    RELIGHT_CHECK(relight::protocol::encode(*message) == bytes);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  check_round_trip<relight::protocol::FromWorker>(bytes);
  check_round_trip<relight::protocol::ToWorker>(bytes);
  return 0;
}
