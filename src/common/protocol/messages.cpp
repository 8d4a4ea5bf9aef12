#include "common/protocol/messages.h"

#include "common/protocol/codec.h"

namespace relight::protocol {

template <>
inline constexpr log::Level kLastOf<log::Level> = log::Level::kOff;
template <>
inline constexpr DraftMethod kLastOf<DraftMethod> = DraftMethod::kEagle3;
template <>
inline constexpr LogprobsMode kLastOf<LogprobsMode> = LogprobsMode::kProcessedLogits;
template <>
inline constexpr OutputKind kLastOf<OutputKind> = OutputKind::kEmbedding;
template <>
inline constexpr Pooling kLastOf<Pooling> = Pooling::kRootMean;
template <>
inline constexpr Route kLastOf<Route> = Route::kRead;
template <>
inline constexpr Tier kLastOf<Tier> = Tier::kDisk;

}  // namespace relight::protocol

RELIGHT_DEFINE_CODEC(relight::protocol::ToWorker);
RELIGHT_DEFINE_CODEC(relight::protocol::FromWorker);
