#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/memory/vault.h"
#include "common/base/progress.h"
#include "common/base/result.h"
#include "worker/backend/backend.h"
#include "worker/backend/communicator.h"
#include "worker/backend/profile.h"

namespace relight::backend {

struct BackendConfig {
  DType dtype = DType::kBF16;  // Of unquantized weights and of the KV cache: kBF16, kF16 or kF32.
  bool fp8_kv_cache = false;
  LogprobsMode logprobs_mode = LogprobsMode::kRawLogprobs;

  int32_t vocabulary = 0;
  int32_t block_size = 16;  // A multiple of 16.
  int32_t max_model_len = 0;
  int32_t max_sequences = 0;  // In a batch; slots are below it too.
  int32_t max_rows = 0;       // In a batch. Each may have a draw.
  int32_t max_logprobs = 0;
  int32_t max_loras = 0;
  int32_t max_lora_rank = 0;
  bool takes_views = false;  // Batches may have rows in views.

  int32_t tensor_rank = 0;
  int32_t tensor_ranks = 1;
  int32_t stage = 0;
  int32_t stages = 1;

  int64_t memory_budget = 0;  // In bytes, for weights, buffers and KV.
  bool enforce_eager = false;
  // Asks for the same bits in any batch, of a back end that would otherwise trade them for speed.
  bool batch_invariant = false;
};

struct BackendServices {
  Vault& vault;
  Progress& progress;  // At the start of a page.
  // Moves host memory; null in a group of one. A back end with collectives of its own uses it to
  // set them up.
  Communicator* host_communicator = nullptr;
  // If given, the CPU back end describes each step in it.
  StepProfile* profile = nullptr;
};

// Which part of its host a worker has.
struct Placement {
  int32_t local_index = 0;  // Among the host's workers, of all groups: the GPU's ordinal.
  int32_t local_workers = 1;
  std::vector<int> cpus;  // One thread on each.
};

// A device that is ready but holds nothing, which is how a standby worker waits. Each worker
// program links one kind.
class Device {
 public:
  virtual ~Device() = default;

  // What "auto" means here for a checkpoint of this type.
  virtual DType preferred_dtype(DType stored) const = 0;
  // This worker's budget, if `utilization` of the device may be used. It is asked once, by the
  // first worker, while none of Relight's memory is taken.
  virtual Result<int64_t> memory_budget(double utilization) const = 0;

  virtual Result<std::unique_ptr<Backend>> make_backend(const BackendConfig& config,
                                                        const BackendServices& services) = 0;
};

}  // namespace relight::backend
