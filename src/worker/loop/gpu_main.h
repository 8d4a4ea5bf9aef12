#pragma once

// The main function of a GPU's worker program.
//
// With --probe its exit status says whether there is a card to use, and with --doctor it prints its
// part of `relight doctor`.

#include <cstdlib>
#include <string_view>

#include "common/base/findings.h"
#include "common/base/logging/log.h"
#include "worker/loop/run.h"

namespace relight::worker {

inline int run_on_gpu(int argc, char** argv, Result<void> (*probe)(), void (*examine)(Findings&),
                      OpenDevice open_device) {
  const std::string_view request = argc > 1 ? argv[1] : "";
  if (request == "--probe") {
    const Result<void> usable = probe();
    if (!usable) log::error("{}", usable.error().message);
    return usable ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  if (request == "--doctor") {
    Findings findings;
    examine(findings);
    return findings.exit_status();
  }
  return run(open_device);
}

}  // namespace relight::worker
