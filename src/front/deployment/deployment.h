#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/core/replica.h"
#include "front/deployment/kv_plan.h"
#include "front/deployment/served_model.h"
#include "front/hosts/worker_group.h"

namespace relight::engine {

// The settings, with every default that depends on the device or the model filled in.
struct Deployment {
  ipc::ClusterConfig cluster;
  core::ReplicaConfig replica;
  KvWishes kv;
  bool overlap_steps = true;
  int32_t max_logprobs = 0;  // For a client. Workers allow more, for beam search.
  int64_t max_queued_requests = 0;
  int64_t max_queued_tokens = 0;
};

// What the workers quantize to at load; empty to serve the checkpoint as it is.
Result<std::string> quantization_at_load(std::string_view flag, const std::string& wanted,
                                         const checkpoint::ModelConfig& config);

// The quantization and the split that the flags ask for.
Result<void> check_flags_fit(const options::Settings& settings,
                             const checkpoint::ModelConfig& config);

Result<Deployment> plan_deployment(const options::Settings& settings, const ServedModel& model,
                                   const std::filesystem::path& program_folder,
                                   const std::shared_ptr<ipc::Estate>& estate);

}  // namespace relight::engine
