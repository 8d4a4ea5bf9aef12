#pragma once

#include <sys/types.h>

#include <filesystem>
#include <future>
#include <memory>
#include <mutex>

#include "front/engine/engine.h"

namespace relight::python {

// An engine that one Python thread may shut down while others use it, and that a forked child,
// which has none of its threads, leaves alone.
class SharedEngine {
 public:
  // Returns at once. The model is fetched on another thread, so that Ctrl-C can abandon the wait.
  SharedEngine(options::Settings settings, std::filesystem::path program_folder);
  SharedEngine(const SharedEngine&) = delete;
  ~SharedEngine() { shut_down(); }

  // False if the time passed first. Only the thread that made this may call it.
  Result<bool> wait_until_ready(Duration timeout);

  Result<std::shared_ptr<engine::Engine>> get() const;
  const options::Settings& settings() const { return settings_; }
  void shut_down();

 private:
  bool is_forked() const;

  const options::Settings settings_;
  const pid_t owner_;
  std::future<Result<std::unique_ptr<engine::Engine>>> starting_;
  mutable std::mutex mutex_;
  // On the heap, so that a forked child can abandon it.
  std::unique_ptr<std::shared_ptr<engine::Engine>> engine_;
};

}  // namespace relight::python
