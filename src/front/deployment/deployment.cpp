#include "front/deployment/deployment.h"

#include <algorithm>
#include <random>
#include <string>

#include "common/base/json.h"
#include "common/ipc/lending/remember.h"
#include "common/ipc/lending/shelf.h"
#include "front/deployment/picture_plan.h"
#include "front/deployment/tier_plan.h"
#include "front/request/request.h"

namespace relight::engine {
namespace {

using ipc::DeviceKind;

constexpr int32_t kQueuedRequests = 8192;
constexpr int64_t kQueuedTokens = int64_t{1} << 23;
constexpr double kMemoryUtilization = 0.92;

struct StepLimits {
  int32_t sequences = 0;
  int32_t tokens = 0;
};

DeviceKind choose_device(options::Device asked, const std::filesystem::path& program_folder) {
  if (asked == options::Device::kCpu) return DeviceKind::kCpu;
  if (asked == options::Device::kCuda) return DeviceKind::kCuda;
  if (asked == options::Device::kVulkan) return DeviceKind::kVulkan;
  return ipc::find_best_device(program_folder);
}

// An unquantized cache has the model's type, so --kv-cache-dtype may only name that.
Result<std::string> model_dtype(const options::Settings& settings, DType stored) {
  const std::string& dtype = settings.model.dtype;
  const std::string& cache = settings.memory.kv_cache_dtype;
  if (cache.empty() || cache == dtype) return dtype;
  const DType other = cache == "float16" ? DType::kBF16 : DType::kF16;
  if (dtype == "auto" && stored != other) return cache;
  return configuration_error("--kv-cache-dtype {0} needs --dtype {0}.", cache);
}

Result<StepLimits> step_limits(const options::SchedulerSettings& asked, const ServedModel& model,
                               DeviceKind device) {
  const ipc::DeviceFacts& facts = ipc::facts_of(device);
  StepLimits limits{.sequences = facts.step_sequences, .tokens = facts.step_tokens};
  const bool runs_whole_prompts =
      model.config.is_encoder || (!model.generates && model.config.pooler.reads_every_row());
  if (runs_whole_prompts) limits.tokens = std::max(limits.tokens, model.max_model_len);
  limits.sequences = asked.max_num_seqs.value_or(limits.sequences);
  limits.tokens = asked.max_num_batched_tokens.value_or(std::max(limits.tokens, limits.sequences));
  limits.sequences = std::min(limits.sequences, limits.tokens);
  if (runs_whole_prompts && limits.tokens < model.max_model_len) {
    return configuration_error(
        "This model reads each prompt in one step, so --max-num-batched-tokens ({}) must be at "
        "least --max-model-len ({}).",
        limits.tokens, model.max_model_len);
  }
  return limits;
}

Result<uint64_t> secret_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

core::ReplicaConfig replica_config(const options::Settings& settings, const ServedModel& model,
                                   const StepLimits& step) {
  const bool uses_kv = !model.config.is_encoder;
  return {.vocabulary = model.config.vocabulary,
          .embedding_size = model.config.pooler.width(model.config.hidden_size),
          .embeds_each_token = model.config.pooler.is_for_each_token(),
          .block_size = settings.memory.block_size,
          .max_num_seqs = step.sequences,
          .max_num_batched_tokens = step.tokens,
          .long_prefill_token_threshold = settings.scheduler.long_prefill_token_threshold,
          .max_loras = settings.lora.enable_lora ? settings.lora.max_loras : 0,
          .pipeline_stages = settings.parallel.pipeline_parallel_size,
          .uses_kv = uses_kv,
          .prefix_caching = uses_kv && settings.memory.enable_prefix_caching,
          .priority_policy = settings.scheduler.priority_policy,
          .speculation = model.draft.speculation,
          .hang_timeout = settings.recovery.hang_timeout,
          .recovery_timeout = settings.recovery.recovery_timeout};
}

Result<protocol::WorkerConfig> worker_config(const options::Settings& settings,
                                             const ServedModel& model,
                                             const core::ReplicaConfig& replica,
                                             int32_t max_logprobs) {
  std::string quantization =
      TRY(quantization_at_load("--quantization", settings.model.quantization, model.config));
  std::string dtype = TRY(model_dtype(settings, model.config.stored_dtype));
  return protocol::WorkerConfig{
      .model_folder = model.files->path(),
      .config_overrides = to_json(model.overrides),
      .dtype = std::move(dtype),
      .quantization = std::move(quantization),
      .fp8_kv_cache = settings.memory.fp8_kv_cache,
      .pooling = model.config.pooler.modes.front(),
      .logprobs_mode = settings.sampling.logprobs_mode,
      .max_model_len = model.max_model_len,
      .max_num_seqs = replica.max_num_seqs,
      .max_num_batched_tokens = replica.max_num_batched_tokens,
      .max_logprobs =
          std::min(std::max(max_logprobs, beam_candidates(kMaxBeamWidth)), model.config.vocabulary),
      .max_draft_tokens = replica.speculation.max_draft_tokens,
      .block_size = replica.block_size,
      .max_loras = replica.max_loras,
      .max_lora_rank = settings.lora.enable_lora ? settings.lora.max_lora_rank : 0,
      .tensor_parallel_size = settings.parallel.tensor_parallel_size,
      .pipeline_parallel_size = settings.parallel.pipeline_parallel_size,
      .memory_utilization = settings.memory.gpu_memory_utilization.value_or(kMemoryUtilization),
      .enforce_eager = settings.model.enforce_eager,
      .batch_invariant = settings.model.batch_invariant,
      .injected_faults = settings.recovery.injected_faults,
      .draft = model.draft.for_workers};
}

KvWishes kv_wishes(const options::Settings& settings, const protocol::WorkerConfig& worker,
                   DeviceKind device) {
  const options::MemorySettings& memory = settings.memory;
  const bool on_cpu = !ipc::facts_of(device).is_gpu;
  return {.block_size = worker.block_size,
          .max_num_seqs = worker.max_num_seqs,
          .max_model_len = worker.max_model_len,
          .shorten_context_to_fit = settings.model.max_model_len == options::kUnlimited,
          .owns_memory = !on_cpu,
          .blocks = memory.num_gpu_blocks_override,
          .bytes = on_cpu && memory.cpu_kv_cache_bytes ? memory.cpu_kv_cache_bytes
                                                       : memory.kv_cache_memory_bytes,
          .step_tokens = worker.max_num_batched_tokens};
}

// With the server's other models. On a host, what they have taken is missing from what is free.
void share_memory(const ipc::Estate::Terms& terms, const options::ParallelSettings& parallel,
                  protocol::WorkerConfig& worker, KvWishes& kv) {
  if (kv.owns_memory) {
    worker.memory_utilization = terms.device_share.value_or(worker.memory_utilization);
    return;
  }
  const int32_t ranks =
      parallel.tensor_parallel_size * parallel.pipeline_parallel_size * parallel.data_parallel_size;
  kv.promised_bytes = terms.promised_bytes / std::max(ranks / parallel.nnodes, 1);
}

}  // namespace

Result<std::string> quantization_at_load(std::string_view flag, const std::string& wanted,
                                         const checkpoint::ModelConfig& config) {
  const std::string& stored = config.quantization.method;
  if (wanted.empty() || wanted == stored) return std::string();
  if (wanted == "moe_wna16" && (stored == "gptq" || stored == "awq")) return std::string();
  if (!stored.empty()) {
    return configuration_error(
        "{} is {}, but the checkpoint is already quantized with {}; leave the flag out.", flag,
        wanted, stored);
  }
  if (wanted == "fp8" || wanted == "int8" || wanted == "int4") return wanted;
  return configuration_error(
      "{} is {}, but the checkpoint is not quantized; choose fp8, int8 or int4 to quantize it at "
      "load.",
      flag, wanted);
}

Result<void> check_flags_fit(const options::Settings& settings,
                             const checkpoint::ModelConfig& config) {
  TRY(quantization_at_load("--quantization", settings.model.quantization, config));
  return checkpoint::check_split(config, settings.parallel.tensor_parallel_size,
                                 settings.parallel.pipeline_parallel_size);
}

Result<Deployment> plan_deployment(const options::Settings& settings, const ServedModel& model,
                                   const std::filesystem::path& program_folder,
                                   const std::shared_ptr<ipc::Estate>& estate) {
  const options::ParallelSettings& parallel = settings.parallel;
  TRY(check_flags_fit(settings, model.config));
  const DeviceKind device =
      TRY(ipc::remember<DeviceKind>(*estate, "device", [&]() -> Result<DeviceKind> {
        return choose_device(settings.model.device, program_folder);
      }));
  const StepLimits step = TRY(step_limits(settings.scheduler, model, device));
  core::ReplicaConfig replica = replica_config(settings, model, step);
  replica.hash_seed =
      TRY(ipc::remember<uint64_t>(*estate, "hash-seed", [] { return secret_seed(); }));
  const int32_t max_logprobs = settings.sampling.max_logprobs == options::kUnlimited
                                   ? model.config.vocabulary
                                   : settings.sampling.max_logprobs;
  protocol::WorkerConfig worker = TRY(worker_config(settings, model, replica, max_logprobs));
  if (model.processor) make_room_for_views(settings.pictures, *model.processor, replica, worker);
  KvWishes kv = kv_wishes(settings, worker, device);
  share_memory(estate->terms(), parallel, worker, kv);
  const int32_t can_run = step.sequences * parallel.data_parallel_size;
  // Last, since it reads all the weights.
  const auto shelf = TRY(ipc::Shelf::create());
  TRY(shelf->put(model.files));
  if (model.draft.files) {
    TRY(shelf->put(model.draft.files));
    worker.draft.files = model.draft.files->manifest();
  }
  TRY(plan_tiers(settings, model, replica, worker));

  return Deployment{
      .cluster = {.program_folder = program_folder,
                  .device = device,
                  .worker = worker,
                  .shelf = shelf,
                  .model_files = model.files->manifest(),
                  .estate = estate,
                  .groups = parallel.data_parallel_size,
                  .cpus = parallel.cpus,
                  .keeper_timeout = settings.recovery.hang_timeout,
                  .hosts = parallel.nnodes,
                  .use_ray = parallel.use_ray,
                  .master_address = parallel.master_addr,
                  .master_port = parallel.master_port,
                  .secret = parallel.cluster_secret},
      .replica = replica,
      .kv = kv,
      .overlap_steps = settings.scheduler.async_scheduling,
      .max_logprobs = max_logprobs,
      .max_queued_requests =
          settings.scheduler.max_num_queued_reqs.value_or(std::max(kQueuedRequests, 4 * can_run)),
      .max_queued_tokens = settings.scheduler.max_num_queued_tokens.value_or(kQueuedTokens)};
}

}  // namespace relight::engine
