#include "front/core/recovery/load_shedder.h"

#include <algorithm>

namespace relight::core {
namespace {

constexpr Duration kFirstWait = std::chrono::seconds(2);
constexpr Duration kLongestWait = std::chrono::minutes(10);

}  // namespace

void LoadShedder::shed(Time now, int32_t fatal_tokens) {
  if (!changed_at_ || (!degraded() && now - *changed_at_ > kLongestWait)) {
    wait_ = kFirstWait;
  } else if (!degraded()) {
    wait_longer();
  }
  if (degraded() || fatal_tokens <= 1) features_ = false;
  if (fatal_tokens > 1) limit_ = std::min(limit_, fatal_tokens / 2);
  safe_ = {.limit = limit_, .features = features_};
  unproven_ = true;
  changed_at_ = now;
}

bool LoadShedder::undo_growth(Time now, int32_t fatal_tokens) {
  if (!degraded()) return false;
  if (fatal_tokens > safe_.limit && limit_ > safe_.limit) {
    limit_ = safe_.limit;
    features_first_ = true;
  } else if (features_ && !safe_.features) {
    features_ = false;
    features_first_ = false;
  } else {
    return false;
  }
  wait_longer();
  changed_at_ = now;
  return true;
}

void LoadShedder::on_commit(Time now, int32_t step_tokens, bool new_work) {
  unproven_ = false;
  if (!degraded()) return;
  safe_.limit = std::max(safe_.limit, std::min(step_tokens, limit_));
  if (!new_work || now - *changed_at_ < wait_) return;
  if (!features_ && (features_first_ || limit_ == full_limit_)) {
    features_ = true;
  } else {
    safe_.features = features_;
    limit_ = static_cast<int32_t>(std::min<int64_t>(full_limit_, int64_t{2} * limit_));
  }
  changed_at_ = now;
}

void LoadShedder::wait_longer() { wait_ = std::min(2 * wait_, kLongestWait); }

}  // namespace relight::core
