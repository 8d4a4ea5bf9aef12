#include "common/protocol/injected_fault.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/base/text.h"

namespace relight::protocol {
namespace {

// In the order of InjectedFault::Kind.
constexpr std::array<std::string_view, 12> kKindNames = {"crash-on-token",
                                                         "hang-on-token",
                                                         "crash-at-position",
                                                         "crash-above-batch-tokens",
                                                         "oom-above-batch-tokens",
                                                         "crash-always-after-step",
                                                         "corrupt-kv-then-crash",
                                                         "corrupt-state-then-crash",
                                                         "crash-in-draft-after-step",
                                                         "slow-disk",
                                                         "front-crash-on-token",
                                                         "front-hang-on-token"};

}  // namespace

Result<InjectedFault> parse_injected_fault(std::string_view text) {
  const std::string_view name = text.substr(0, text.find('='));
  const auto* const known = std::ranges::find(kKindNames, name);
  if (known == kKindNames.end()) {
    return configuration_error("--inject-fault does not know '{}'. Use KIND=N with one of: {}.",
                               name, fmt::join(kKindNames, ", "));
  }
  InjectedFault fault{.kind = static_cast<InjectedFault::Kind>(known - kKindNames.begin())};
  const std::string_view digits = text.substr(std::min(name.size() + 1, text.size()));
  fault.number = parse_whole<int32_t>(digits).value_or(-1);
  if (fault.number < 0) {
    return configuration_error("--inject-fault {0} needs a whole number below 2^31, as in {0}=100.",
                               name);
  }
  return fault;
}

}  // namespace relight::protocol
