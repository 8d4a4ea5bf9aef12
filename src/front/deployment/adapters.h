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
class Estate;
class Shelf;
}  // namespace relight::ipc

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
           ipc::Shelf& shelf, ipc::Estate& estate);

  // Whether an earlier front has loaded those of the settings, and perhaps others since.
  Result<bool> has_past() const;
  // Takes over what that front left. From then on each change is left to the next.
  Result<void> take_over();

  // Finds or downloads an adapter and checks it. Requests cannot name it until it is published.
  Result<AdapterRef> prepare(const AdapterInfo& info, bool replace);
  void publish(const AdapterRef& adapter);
  Result<void> remove(const std::string& name);
  // For one that workers can no longer load. Gives its name if it was published.
  std::optional<std::string> withdraw(protocol::AdapterId id);

  // Null for the model itself.
  Result<AdapterRef> find(const std::string& name) const;
  // For a request that is resumed, even if the adapter was unloaded while it ran.
  Result<AdapterRef> find(protocol::AdapterId id) const;
  std::vector<AdapterInfo> list() const;
  // What a new worker must load: every one that is published, being loaded or held by a request.
  std::vector<protocol::Adapter> in_use() const;
  std::vector<protocol::AdapterId> ids_in_use() const;  // In ascending order.

 private:
  AdapterRef make(const AdapterInfo& info, protocol::AdapterId id,
                  const std::shared_ptr<PinnedFolder>& files);
  void bequeath() const;

  const options::Settings& settings_;
  const std::vector<std::string> model_names_;
  ipc::Shelf& shelf_;
  ipc::Estate& estate_;
  mutable std::mutex mutex_;
  bool has_taken_over_ = false;
  // Unloaded, but held by requests of the last front, which have until then to be resumed.
  mutable std::vector<AdapterRef> orphans_;
  Time orphans_kept_until_;
  protocol::AdapterId last_id_ = protocol::kNoAdapter;
  std::vector<AdapterRef> published_;
  std::vector<std::weak_ptr<const Adapter>> prepared_;
};

}  // namespace relight::engine
