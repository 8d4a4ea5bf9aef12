#include "worker/loop/rank_setup.h"

#include <algorithm>
#include <array>
#include <utility>

#include "worker/models/registry.h"

namespace relight::worker {
namespace {

template <typename Value>
struct Spelling {
  std::string_view name;
  Value value;
};

constexpr std::array<Spelling<DType>, 3> kDtypes = {
    {{"bfloat16", DType::kBF16}, {"float16", DType::kF16}, {"float32", DType::kF32}}};

constexpr std::array<Spelling<Encoding>, 4> kQuantizations = {{{"", Encoding::kFloat},
                                                               {"fp8", Encoding::kFp8},
                                                               {"int8", Encoding::kInt8},
                                                               {"int4", Encoding::kInt4}}};

template <typename Value, size_t kCount>
Result<Value> look_up(const std::array<Spelling<Value>, kCount>& table, std::string_view flag,
                      std::string_view name) {
  const auto found = std::ranges::find(table, name, &Spelling<Value>::name);
  if (found == table.end()) return configuration_error("{} {} is not supported.", flag, name);
  return found->value;
}

}  // namespace

Result<RankSetup> set_up_rank(const protocol::WorkerConfig& config, const Folder& folder,
                              RankGrid grid, const backend::Device& device, int64_t memory_budget) {
  checkpoint::ModelConfig model = TRY(models::read_model_config(folder, config.config_overrides));
  model.pooler.modes.front() = config.pooling;
  const DType dtype = TRY(choose_dtype(config, device, model.stored_dtype));
  const Encoding encoding = TRY(look_up(kQuantizations, "--quantization", config.quantization));
  return RankSetup{.model = model,
                   .backend = {.dtype = dtype,
                               .fp8_kv_cache = config.fp8_kv_cache,
                               .logprobs_mode = config.logprobs_mode,
                               .vocabulary = model.vocabulary,
                               .block_size = config.block_size,
                               .max_model_len = config.max_model_len,
                               .max_sequences = config.max_num_seqs,
                               .max_rows = config.max_num_batched_tokens,
                               .max_logprobs = config.max_logprobs,
                               .max_loras = config.max_loras,
                               .max_lora_rank = config.max_lora_rank,
                               .tensor_rank = grid.tensor_rank(),
                               .tensor_ranks = grid.tensor_ranks,
                               .stage = grid.stage(),
                               .stages = grid.stages,
                               .memory_budget = memory_budget,
                               .enforce_eager = config.enforce_eager,
                               .batch_invariant = config.batch_invariant},
                   .loading = {.folder = folder,
                               .dtype = dtype,
                               .quantize_to = encoding,
                               .max_model_len = config.max_model_len,
                               .tensor_rank = grid.tensor_rank(),
                               .tensor_ranks = grid.tensor_ranks,
                               .stage = grid.stage(),
                               .stages = grid.stages}};
}

Result<models::DraftOptions> set_up_draft(const protocol::DraftConfig& config, Folder folder) {
  const Encoding encoding = TRY(look_up(kQuantizations, "quantization", config.quantization));
  return models::DraftOptions{config.method, std::move(folder), encoding};
}

Result<DType> choose_dtype(const protocol::WorkerConfig& config, const backend::Device& device,
                           DType stored) {
  if (config.dtype == "auto") return device.preferred_dtype(stored);
  return look_up(kDtypes, "--dtype", config.dtype);
}

std::string_view dtype_spelling(DType dtype) {
  return std::ranges::find(kDtypes, dtype, &Spelling<DType>::value)->name;
}

}  // namespace relight::worker
