#include "commands/python/shared_engine.h"

#include <unistd.h>

#include <thread>

namespace relight::python {

SharedEngine::SharedEngine(options::Settings settings, std::filesystem::path program_folder)
    : settings_(std::move(settings)), owner_(::getpid()) {
  std::packaged_task start([settings = settings_, folder = std::move(program_folder)] {
    return engine::Engine::start(settings, folder);
  });
  starting_ = start.get_future();
  std::thread(std::move(start)).detach();
}

Result<bool> SharedEngine::wait_until_ready(Duration timeout) {
  if (starting_.valid()) {
    if (starting_.wait_for(timeout) != std::future_status::ready) return false;
    auto started = std::make_unique<std::shared_ptr<engine::Engine>>(TRY(starting_.get()));
    const std::lock_guard lock(mutex_);
    engine_ = std::move(started);
  }
  return TRY(get())->wait_until_ready(timeout);
}

Result<std::shared_ptr<engine::Engine>> SharedEngine::get() const {
  if (is_forked()) {
    return make_error(ErrorKind::kUnavailable,
                      "This engine belongs to the process that started it, not to a fork of it. "
                      "Start another in this process.");
  }
  const std::lock_guard lock(mutex_);
  if (!engine_) return make_error(ErrorKind::kUnavailable, "The engine has been shut down.");
  return *engine_;
}

void SharedEngine::shut_down() {
  if (is_forked()) {
    [[maybe_unused]] const auto* abandoned = engine_.release();
    return;
  }
  std::unique_lock lock(mutex_);
  const auto last = std::move(engine_);
  lock.unlock();
}

bool SharedEngine::is_forked() const { return ::getpid() != owner_; }

}  // namespace relight::python
