#include "worker/backend/cpu/stopwatch.h"

#include <algorithm>

namespace relight::backend::cpu {

void Stopwatch::start(StepProfile& profile, std::string_view operation, const Work& work) {
  auto entry = std::ranges::find(profile, operation, &OperationProfile::name);
  if (entry == profile.end()) entry = profile.insert(entry, {.name = operation});
  entry->work += work;
  seconds_ = &entry->seconds;
  began_ = Time::clock::now();
}

}  // namespace relight::backend::cpu
