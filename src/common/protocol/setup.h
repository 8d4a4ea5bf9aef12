#pragma once

// What a worker is told, and answers, before its first step.

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/cache_shape.h"
#include "common/base/draft_method.h"
#include "common/base/files/folder_manifest.h"
#include "common/base/sampling.h"
#include "common/protocol/step.h"

namespace relight::protocol {

struct Adapter {
  AdapterId id = kNoAdapter;
  FolderManifest files;

  bool operator==(const Adapter&) const = default;
};

struct DraftConfig {
  DraftMethod method = DraftMethod::kNone;
  FolderManifest files;      // Unless its weights are among the model's.
  std::string quantization;  // As the model's is spelt.
  bool samples = false;      // With each request's own temperature and seed, and not greedily.

  bool operator==(const DraftConfig&) const = default;
};

// The same for every rank of a group.
struct WorkerConfig {
  std::string model_folder;      // For reports. Workers borrow the `Load`'s files.
  std::string config_overrides;  // A JSON object merged over config.json, or empty.
  std::string dtype;             // "auto", "bfloat16", "float16" or "float32".
  std::string quantization;      // Empty, or what to quantize to at load: "fp8", "int8" or "int4".
  bool fp8_kv_cache = false;
  Pooling pooling = Pooling::kLast;
  LogprobsMode logprobs_mode = LogprobsMode::kRawLogprobs;

  int32_t max_model_len = 0;
  int32_t max_num_seqs = 0;
  int32_t max_num_batched_tokens = 0;
  int32_t max_logprobs = 0;
  int32_t max_draft_tokens = 0;
  int32_t block_size = 16;  // A multiple of 16.

  int32_t max_loras = 0;  // Distinct adapters in one step; 0 if adapters are off.
  int32_t max_lora_rank = 0;

  int32_t tensor_parallel_size = 1;
  int32_t pipeline_parallel_size = 1;

  double memory_utilization = 0;  // The share of a device's memory that may be used.
  bool enforce_eager = false;
  bool batch_invariant = false;
  std::vector<std::string> injected_faults;  // As --inject-fault spells them.
  TierConfig tiers;
  TowerConfig tower;
  DraftConfig draft;

  bool operator==(const WorkerConfig&) const = default;
};

// What a rank says once its weights and buffers are in place.
struct RankReport {
  std::string device;  // For people: "CPU (AVX-512, 2 threads)".
  std::string dtype;   // What "auto" became.
  int64_t weight_bytes = 0;
  int64_t buffer_bytes = 0;
  int64_t bytes_left = 0;          // Of the rank's budget, for KV.
  int64_t kv_bytes_per_block = 0;  // With checksums. 0 for an encoder, which stores no KV.
  CacheShape cache;
  // The back end can start a step that `follows_unread_token`.
  bool overlaps_steps = false;
  // It uses the disk, and no worker before it has measured its arithmetic.
  bool lacks_arithmetic = false;

  bool operator==(const RankReport&) const = default;
};

}  // namespace relight::protocol
