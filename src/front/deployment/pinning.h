#pragma once

// These read in a folder all that a worker will, and check what they read. Put the result on the
// shelf, and workers can borrow it.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/files/pinned_folder.h"
#include "common/checkpoint/configs/model_config.h"

namespace relight::engine {

struct PinnedModel {
  std::shared_ptr<PinnedFolder> files;
  checkpoint::ModelConfig config;
};

Result<PinnedModel> pin_model(const std::filesystem::path& folder, std::string_view overrides,
                              const std::vector<std::string>& hidden = {});

// An adapter is small, and is often trained on in place, so all of it is copied.
Result<std::shared_ptr<PinnedFolder>> pin_adapter(const std::filesystem::path& folder,
                                                  int32_t max_rank);

}  // namespace relight::engine
