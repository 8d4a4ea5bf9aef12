#include "common/ipc/keeper/keeper_messages.h"

#include "common/protocol/codec.h"

namespace relight::protocol {

template <>
inline constexpr ipc::DeviceKind kLastOf<ipc::DeviceKind> = ipc::kDevices.back().kind;
template <>
inline constexpr FaultCause kLastOf<FaultCause> = FaultCause::kKeeperLost;

}  // namespace relight::protocol

RELIGHT_DEFINE_CODEC(relight::ipc::ToKeeper);
RELIGHT_DEFINE_CODEC(relight::ipc::FromKeeper);
RELIGHT_DEFINE_CODEC(relight::ipc::NextFront);
RELIGHT_DEFINE_CODEC(relight::ipc::KeeperToWorker);
RELIGHT_DEFINE_CODEC(relight::ipc::VaultRequest);
