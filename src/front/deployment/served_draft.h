#pragma once

#include <memory>
#include <optional>

#include "common/base/files/pinned_folder.h"
#include "common/base/result.h"
#include "common/checkpoint/configs/model_config.h"
#include "common/options/settings.h"
#include "common/protocol/setup.h"
#include "front/core/replica.h"
#include "front/deployment/pinning.h"

namespace relight::engine {

// Speculation as the flags ask for it, with what they leave to the draft's checkpoint filled in.
struct ServedDraft {
  core::Speculation speculation;
  protocol::DraftConfig for_workers;    // Without the manifest, which needs the files sealed.
  std::shared_ptr<PinnedFolder> files;  // Null unless it has a checkpoint of its own.
};

// Downloads it if need be.
Result<ServedDraft> load_served_draft(const options::Settings& settings,
                                      const checkpoint::ModelConfig& model, Pins& pins);

// A checkpoint of the speculators library names the model that it drafts for, and may be served in
// its place. If the model's `folder` is one, these are the settings that that stands for.
Result<std::optional<options::Settings>> settings_of_speculator(const options::Settings& settings,
                                                                const Folder& folder);

}  // namespace relight::engine
