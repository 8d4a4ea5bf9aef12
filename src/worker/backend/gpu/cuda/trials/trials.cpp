#include "worker/backend/gpu/cuda/trials/trials.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <sstream>

#include "common/base/environment.h"
#include "common/base/logging/log.h"

namespace relight::backend::cuda {
namespace {

constexpr std::array<std::string_view, 4> kPathNames = {"attention", "experts", "int4", "fp8"};

}  // namespace

Result<Trials> Trials::create(const Card& card, const BackendServices& services) {
  Trials trials(card, services);
  std::istringstream names(environment_variable("RELIGHT_CUDA_PLAIN").value_or(""));
  for (std::string name; std::getline(names >> std::ws, name, ',');) {
    const auto found = std::ranges::find(kPathNames, name);
    if (found == kPathNames.end()) {
      return configuration_error(
          "RELIGHT_CUDA_PLAIN has '{}'. List any of attention, experts, int4 and fp8, with commas.",
          name);
    }
    trials.refused_.insert(static_cast<FastPath>(found - kPathNames.begin()));
  }
  return trials;
}

Result<bool> Trials::passes(FastPath path, const std::string& what,
                            FunctionRef<Result<void>(Workbench&)> trial) {
  if (refused_.contains(path)) return false;
  const std::string_view name = kPathNames[static_cast<size_t>(path)];
  const auto judge = [&](Workbench& bench) -> Result<uint32_t> {
    // If it hangs, this is the last that is heard of it.
    log::info("Trying the fast kernel for {}.", what);
    const Result<void> outcome = trial(bench);
    if (Result<void> finished = bench.finish(); !finished) {
      return make_error(finished.error().kind,
                        "The trial of the fast kernel for {} broke the GPU's context. {} Set "
                        "RELIGHT_CUDA_PLAIN={} to do without it.",
                        what, finished.error().message, name);
    }
    if (outcome) return 1U;
    log::warning("The fast kernel for {} failed its trial, so a plainer one is used. {}", what,
                 outcome.error().message);
    return 0U;
  };
  const bool passed = TRY(remember(what, judge)) != 0;
  if (!passed) failed_.insert(name);
  return passed;
}

std::string Trials::describe() const {
  return failed_.empty() ? ""
                         : fmt::format(", with failed trials for {}", fmt::join(failed_, " and "));
}

Result<uint32_t> Trials::remember(const std::string& name,
                                  FunctionRef<Result<uint32_t>(Workbench&)> find) {
  if (const auto known = outcomes_.find(name); known != outcomes_.end()) return known->second;
  const std::string kept_as = "trial of " + name;
  uint32_t outcome = 0;
  if (TRY(services_.vault.find(kept_as)) < 0) {
    Workbench bench = TRY(Workbench::create(card_));
    outcome = TRY(find(bench));
    services_.progress.advance();
  }
  const Mapping kept =
      TRY(find_or_fill(services_.vault, kept_as, sizeof(outcome), [&](std::span<std::byte> bytes) {
        std::memcpy(bytes.data(), &outcome, sizeof(outcome));
      }));
  std::memcpy(&outcome, kept.bytes().data(), sizeof(outcome));
  return outcomes_[name] = outcome;
}

}  // namespace relight::backend::cuda
