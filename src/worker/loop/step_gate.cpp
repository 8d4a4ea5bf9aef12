#include "worker/loop/step_gate.h"

#include <fcntl.h>
#include <poll.h>

#include <cerrno>

#include "common/base/environment.h"

namespace relight::worker {

Result<StepGate> StepGate::open(Progress& progress) {
  StepGate gate;
  if (const auto path = environment_variable("RELIGHT_STEP_GATE")) {
    gate.fifo_.reset(::open(path->c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!gate.fifo_) return errno_error("open RELIGHT_STEP_GATE, " + *path);
    gate.progress_ = &progress;
  }
  return gate;
}

void StepGate::pass() const {
  constexpr int kSignOfLifeMs = 10;
  // An empty FIFO reads as ended if it has no writer.
  for (char byte = 0; fifo_ && ::read(fifo_.get(), &byte, 1) < 0 && errno == EAGAIN;) {
    pollfd readable{.fd = fifo_.get(), .events = POLLIN};
    ::poll(&readable, 1, kSignOfLifeMs);
    progress_->advance();
  }
}

}  // namespace relight::worker
