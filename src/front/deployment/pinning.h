#pragma once

// These read in a folder all that a worker will, and check what they read. Put the result on the
// shelf, and workers can borrow it.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/draft_method.h"
#include "common/base/files/pinned_folder.h"
#include "common/checkpoint/configs/model_config.h"
#include "common/ipc/lending/estate.h"

namespace relight::engine {

// Leaves a folder, which start-up has finished reading, to later fronts.
Result<void> bequeath_folder(ipc::Estate& estate, const std::string& name,
                             const PinnedFolder& folder);
// Null if none was left.
Result<std::shared_ptr<PinnedFolder>> inherit_folder(ipc::Estate& estate, const std::string& name);

// The folders of one model. Only the first front looks for them, or reads the disk.
class Pins {
 public:
  using Locate = FunctionRef<Result<std::filesystem::path>()>;

  explicit Pins(std::shared_ptr<ipc::Estate> estate) : estate_(std::move(estate)) {}

  // `role` tells it from the others, as "tokenizer" does. See PinnedFolder for `hidden`.
  Result<std::shared_ptr<PinnedFolder>> pin(const std::string& role, Locate locate,
                                            const std::vector<std::string>& hidden = {});
  // Call it once all have been read, and those that workers borrow are on the shelf.
  Result<void> bequeath() const;
  uint64_t digest() const;

  const std::shared_ptr<ipc::Estate>& estate() const { return estate_; }

 private:
  struct Pin {
    std::shared_ptr<PinnedFolder> folder;
    bool is_inherited = false;
  };

  std::shared_ptr<ipc::Estate> estate_;
  std::map<std::string, Pin> pins_;
};

struct PinnedModel {
  std::shared_ptr<PinnedFolder> files;
  checkpoint::ModelConfig config;
};

Result<PinnedModel> pin_model(const std::shared_ptr<PinnedFolder>& files,
                              std::string_view overrides);

Result<void> pin_draft(const std::shared_ptr<PinnedFolder>& files, DraftMethod method,
                       const checkpoint::ModelConfig& model);

// An adapter is small, and is often trained on in place, so all of it is copied.
Result<std::shared_ptr<PinnedFolder>> pin_adapter(const std::filesystem::path& folder,
                                                  int32_t max_rank);

}  // namespace relight::engine
