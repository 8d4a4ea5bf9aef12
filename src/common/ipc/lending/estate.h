#pragma once

// What a front leaves to the next one: descriptors by name, and a keeper. The edge holds them, as a
// keeper holds a worker's. This class is the estate of a front that has no edge, and keeps nothing.
//
// A name lasts as long as the model's weights do, unless it begins with "model/" or "server/".
// Those outlive reloads too, so other builds read them: put the version of their layout in the
// name.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/memory/host_memory.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::ipc {

struct Command;

// It may be used from any thread.
class Estate {
 public:
  struct Terms {
    uint32_t earlier_fronts = 0;  // Of this model.
    // The host's memory that the KV caches of other models, or of older weights, may yet touch.
    int64_t promised_bytes = 0;
    // Its part of a GPU, if it shares one and no flag says.
    std::optional<double> device_share;
  };

  // A keeper and its workers.
  class Keeper {
   public:
    virtual ~Keeper() = default;
    // As ProcessTree::kill_and_reap.
    virtual bool kill_and_reap() = 0;
  };

  virtual ~Estate() = default;

  virtual Terms terms() const { return {}; }
  // Returns once no other front of this estate runs. Until then, only add to it. The digest is of
  // all the files that answers depend on.
  virtual Result<void> await_turn(uint64_t /*files_digest*/) { return {}; }

  // A new descriptor, or none.
  virtual Result<UniqueFd> find(const std::string& /*name*/) { return UniqueFd(); }
  virtual Result<void> keep(const std::string& /*name*/, int /*fd*/) { return {}; }
  virtual void discard(const std::string& /*prefix*/) {}

  virtual Result<std::unique_ptr<Keeper>> start_keeper(const Command& command);
  // That an earlier front started, or null. It may have died since.
  virtual std::unique_ptr<Keeper> inherited_keeper() { return nullptr; }

  Result<std::optional<std::string>> read(const std::string& name);
  Result<void> write(const std::string& name, std::string_view bytes);
  // Zeroed at first. A front may die at any point in writing to it.
  Result<Mapping> memory(const std::string& name, size_t bytes);
};

}  // namespace relight::ipc
