#pragma once

#include "common/base/files/folder.h"
#include "common/options/settings.h"
#include "front/deployment/deployment.h"
#include "front/deployment/served_model.h"

namespace relight::engine {

// Gives the model its processor, or the reason why it has none. What is wrong with a checkpoint's
// pictures does not keep it from serving text.
Result<void> choose_processor(const options::PictureSettings& asked, const Folder& folder,
                              ServedModel& model);

// Sizes the gallery and the workers' steps for the largest view.
void make_room_for_views(const options::PictureSettings& asked,
                         const pictures::Processor& processor, core::ReplicaConfig& replica,
                         protocol::WorkerConfig& worker);

}  // namespace relight::engine
