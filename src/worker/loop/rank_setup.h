#pragma once

#include <string_view>

#include "common/checkpoint/configs/model_config.h"
#include "common/protocol/setup.h"
#include "worker/backend/device.h"
#include "worker/loop/rank_grid.h"
#include "worker/models/model.h"

namespace relight::worker {

// The group's configuration, in the terms of one rank's back end and model.
struct RankSetup {
  checkpoint::ModelConfig model;
  backend::BackendConfig backend;
  models::LoadOptions loading;
};

Result<RankSetup> set_up_rank(const protocol::WorkerConfig& config, const Folder& folder,
                              RankGrid grid, const backend::Device& device, int64_t memory_budget);

Result<models::DraftOptions> set_up_draft(const protocol::DraftConfig& config, Folder folder);

Result<DType> choose_dtype(const protocol::WorkerConfig& config, const backend::Device& device,
                           DType stored);

// As --dtype spells it.
std::string_view dtype_spelling(DType dtype);

}  // namespace relight::worker
