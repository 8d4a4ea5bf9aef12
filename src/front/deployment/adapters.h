#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/base/files/pinned_folder.h"
#include "common/base/result.h"
#include "common/options/settings.h"
#include "common/protocol/setup.h"
#include "front/request/status.h"

namespace relight::ipc {
class Shelf;
}

namespace relight::engine {

struct Adapter {
  AdapterInfo info;
  protocol::Adapter for_workers;
  std::shared_ptr<PinnedFolder> files;
  uint64_t digest = 0;  // Of those.
};

// A request holds one while it runs, so that unloading an adapter fails nobody.
using AdapterRef = std::shared_ptr<const Adapter>;

// The LoRA adapters that requests may name. It may be used from any thread.
class Adapters {
 public:
  Adapters(const options::Settings& settings, std::vector<std::string> model_names,
           ipc::Shelf& shelf);

  // Finds or downloads an adapter and checks it. Requests cannot name it until it is published.
  Result<AdapterRef> prepare(const AdapterInfo& info, bool replace);
  void publish(const AdapterRef& adapter);
  Result<void> remove(const std::string& name);
  // For one that workers can no longer load. Gives its name if it was published.
  std::optional<std::string> withdraw(protocol::AdapterId id);

  // Null for the model itself.
  Result<AdapterRef> find(const std::string& name) const;
  std::vector<AdapterInfo> list() const;
  // What a new worker must load: every one that is published, being loaded or held by a request.
  std::vector<protocol::Adapter> in_use() const;
  std::vector<protocol::AdapterId> ids_in_use() const;  // In ascending order.

 private:
  const options::Settings& settings_;
  const std::vector<std::string> model_names_;
  ipc::Shelf& shelf_;
  mutable std::mutex mutex_;
  protocol::AdapterId last_id_ = protocol::kNoAdapter;
  std::vector<AdapterRef> published_;
  std::vector<std::weak_ptr<const Adapter>> prepared_;
};

}  // namespace relight::engine
