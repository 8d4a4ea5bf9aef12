#pragma once

// All that passes between the front and one rank:
//
//   Load      ->  BudgetMeasured (the first worker only), AdapterFailed..., RankReport
//   AttachKv  ->  KvAttached
//   StepPlan  ->  DraftingBegun (if it does, and from one rank), StepResult
//   Adapter   ->  AdapterAdded or AdapterFailed
//   KeepAdapters, which has no answer
//
// A rank may send Failure in place of any answer, and then waits to be killed.

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "common/base/logging/log.h"
#include "common/base/result.h"
#include "common/protocol/setup.h"
#include "common/protocol/step.h"

namespace relight::protocol {

struct Load {
  WorkerConfig config;
  FolderManifest model_files;
  std::vector<Adapter> adapters;
  Epoch epoch = 0;
  int32_t rank = 0;            // Stage by stage: stage × tensor_parallel_size + tensor rank.
  std::vector<int32_t> hosts;  // Of each rank.
  std::string address;         // Where ranks on other hosts can reach this one, if there are any.
  int64_t memory_budget = 0;   // What the rank's first worker measured, or 0.
  uint64_t earlier_steps = 0;  // Plans with rows that the group was sent in earlier epochs.
  log::Level log_level = log::Level::kInfo;
};

struct AttachKv {
  int32_t blocks = 0;
  bool lists_labels = false;  // For a front that does not know what is cached.
  // All ranks first run a fixed text in an empty pool: see worker/loop/tiers/arithmetic.h.
  bool measures_arithmetic = false;
};

// No request will name any other again.
struct KeepAdapters {
  std::vector<AdapterId> ids;
};

// How ranks on different hosts find each other: the front repeats it to the whole group.
struct PeerNote {
  std::string key;
  std::string value;
};

using ToWorker = std::variant<Load, AttachKv, StepPlan, Adapter, KeepAdapters, PeerNote>;

// Later workers could not measure it, because the weights and KV have taken the memory.
struct BudgetMeasured {
  int64_t bytes = 0;
};

struct KvAttached {
  bool survived = false;
  Inventory inventory;
};

// The model has finished the step, so a fault before its result is the draft network's.
struct DraftingBegun {
  StepId step = 0;
};

struct AdapterAdded {
  AdapterId id = 0;
};

struct AdapterFailed {
  AdapterId id = 0;
  Error error;
};

struct Failure {
  Error error;
  bool files_changed = false;  // What it packed cannot be trusted, and the next would fail too.
};

using FromWorker = std::variant<BudgetMeasured, RankReport, KvAttached, StepResult, AdapterAdded,
                                AdapterFailed, PeerNote, Failure, DraftingBegun>;

}  // namespace relight::protocol
