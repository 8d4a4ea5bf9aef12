#include <cmath>

#include "common/options/bindings.h"
#include "common/options/table/setting_bindings.h"
#include "common/options/table/table.h"

namespace relight::options {
namespace {

constexpr int64_t kMostRanks = 1024;

Binding pooler_config(ModelSettings& model) {
  const Binding pooling = choice(model.pooling, {{"LAST", Pooling::kLast},
                                                 {"CLS", Pooling::kFirst},
                                                 {"MEAN", Pooling::kMean},
                                                 {"ALL", Pooling::kAll}});
  return fields({{"pooling_type", pooling},
                 {"seq_pooling_type", pooling},
                 {"normalize", toggle(model.use_activation)},
                 {"use_activation", toggle(model.use_activation)},
                 {"enable_flash_late_interaction", no_effect(Shape::kSwitch)},
                 {"enable_chunked_processing", unsupported(Shape::kSwitch)},
                 {"task", pooling_task(model)}});
}

FlagGroup model_flags(Draft& draft) {
  ModelSettings& s = draft.settings.model;
  return {
      "Model",
      {
          {"<model> --model", text(s.model, "NAME"),
           "A folder, or a name on the Hugging Face hub."},
          {"--config", config_file(), "A YAML file whose keys are flag names."},
          {"--served-model-name", texts(s.served_model_names, "NAME"),
           "The names that requests may use; replies report the first. By default, the model as "
           "given."},
          {"--revision", text(s.revision, "REVISION"),
           "A branch, tag or commit on the hub. A branch or tag is looked up at each start."},
          {"--tokenizer", text(s.tokenizer, "NAME"),
           "Another folder or hub name for the tokenizer."},
          {"--tokenizer-revision", text(s.tokenizer_revision, "REVISION"),
           "The tokenizer's revision. By default, `--revision`."},
          {"--config-format",
           choice(s.config_format, {{"auto", FileFormat::kAuto},
                                    {"hf", FileFormat::kTransformers},
                                    {"mistral", FileFormat::kMistral}}),
           "`mistral` reads params.json, as `auto` does when there is no config.json."},
          {"--load-format",
           choice(s.load_format, {{"auto", FileFormat::kAuto},
                                  {"hf", FileFormat::kTransformers},
                                  {"safetensors", FileFormat::kAuto},
                                  {"fastsafetensors", FileFormat::kAuto},
                                  {"instanttensor", FileFormat::kAuto},
                                  {"runai_streamer", FileFormat::kAuto},
                                  {"mistral", FileFormat::kMistral}}),
           "`mistral` reads the consolidated weights, as `auto` does when there are no others."},
          {"--tokenizer-mode",
           choice(s.tokenizer_mode, {{"auto", FileFormat::kAuto},
                                     {"hf", FileFormat::kTransformers},
                                     {"slow", FileFormat::kTransformers},
                                     {"mistral", FileFormat::kMistral}}),
           "`mistral` follows mistral-common, as `auto` does when there is no tokenizer.json."},
          {"--download-dir", text(s.download_dir, "FOLDER"), "Replaces the Hugging Face cache."},
          {"--hf-token", hub_token(s.hf_token), "Replaces `HF_TOKEN` and the stored token."},
          {"--hf-overrides", object(s.hf_overrides), "Merged over the model's config.json."},
          {"--rope-scaling", object(draft.rope_scaling),
           "The same as `--hf-overrides.rope_scaling`."},
          {"--rope-theta", without_default(number(draft.rope_theta, 1, 1e30)),
           "The same as `--hf-overrides.rope_theta`."},
          {"--device",
           choice(s.device, {{"auto", Device::kAuto},
                             {"cpu", Device::kCpu},
                             {"cuda", Device::kCuda},
                             {"vulkan", Device::kVulkan},
                             {"xpu", Device::kVulkan},
                             {"rocm", Device::kVulkan}}),
           "`auto` uses a discrete GPU if there is one. `xpu` and `rocm` mean `vulkan`."},
          {"--dtype",
           choice(s.dtype, {{"auto", "auto"},
                            {"bfloat16", "bfloat16"},
                            {"float16", "float16"},
                            {"half", "float16"},
                            {"float32", "float32"},
                            {"float", "float32"}}),
           "The type of unquantized weights and of the KV cache."},
          {"--quantization -q",
           choice(s.quantization, {{"fp8", "fp8"},
                                   {"int8", "int8"},
                                   {"int4", "int4"},
                                   {"gptq", "gptq"},
                                   {"gptq_marlin", "gptq"},
                                   {"auto_gptq", "gptq"},
                                   {"awq", "awq"},
                                   {"awq_marlin", "awq"},
                                   {"auto_awq", "awq"},
                                   {"moe_wna16", "moe_wna16"},
                                   {"auto-round", "auto-round"},
                                   {"inc", "auto-round"},
                                   {"compressed-tensors", "compressed-tensors"},
                                   {"modelopt", "modelopt"},
                                   {"modelopt_fp4", "modelopt"},
                                   {"modelopt_mxfp8", "modelopt"},
                                   {"modelopt_mixed", "modelopt"},
                                   {"mxfp4", "mxfp4"},
                                   {"gpt_oss_mxfp4", "mxfp4"}}),
           "The first three quantize a 16-bit checkpoint as it loads. A quantized checkpoint needs "
           "no flag."},
          {"--max-model-len", context_length(s.max_model_len),
           "The most tokens in a prompt and its output. `auto` is as many as fit in memory. By "
           "default, the model's own limit."},
          {"$VLLM_ALLOW_LONG_MAX_MODEL_LEN", toggle(s.allow_long_max_model_len),
           "Lets `--max-model-len` exceed the model's own limit."},
          {"--disable-sliding-window", toggle(s.disable_sliding_window),
           "Limits the context to the model's sliding window, if it has one."},
          {"--enforce-eager", toggle(s.enforce_eager), "Replays no recorded steps on a GPU."},
          {"$VLLM_BATCH_INVARIANT", toggle(s.batch_invariant),
           "On CUDA, gives a request the same bits whatever else runs, at some cost in speed. "
           "Other devices always do."},
          {"--task",
           choice(s.runner, {{"auto", Runner::kAuto},
                             {"generate", Runner::kGenerate},
                             {"embed", Runner::kPooling},
                             {"embedding", Runner::kPooling},
                             {"classify", Runner::kPooling},
                             {"score", Runner::kPooling}}),
           "An older form of `--runner`."},
          {"--runner",
           choice(s.runner, {{"auto", Runner::kAuto},
                             {"generate", Runner::kGenerate},
                             {"pooling", Runner::kPooling}}),
           "Whether to serve text, or embeddings, classes and scores."},
          {"--convert", conversion(s),
           "`--runner pooling`, for a model that embeds or one that classifies."},
          {"--pooler-config --override-pooler-config", pooler_config(s),
           "Replaces the checkpoint's `pooling_type` (LAST, CLS, MEAN or ALL), `task` and "
           "`use_activation`."},
      }};
}

FlagGroup sampling_flags(Settings& settings) {
  SamplingSettings& s = settings.sampling;
  const Binding structured =
      fields({{"disable_any_whitespace", toggle(s.disable_any_whitespace)},
              {"reasoning_parser", text(settings.chat.reasoning_parser)},
              {"backend", no_effect(Shape::kValue, "Structured output always uses llguidance.")},
              {"reasoning_parser_plugin", unsupported(Shape::kValue)},
              {"disable_fallback", no_effect(Shape::kSwitch)},
              {"disable_additional_properties", unsupported(Shape::kSwitch)},
              {"enable_in_reasoning", unsupported(Shape::kSwitch)}});
  return {"Sampling",
          {
              {"--seed", integer(s.seed, 0), "Seeds the requests that bring no seed."},
              {"--generation-config", text(s.generation_config, "FOLDER"),
               "Where sampling defaults come from: `auto` is the model's generation_config.json, "
               "and `vllm` is none."},
              {"--override-generation-config", object(s.override_generation_config),
               "Merged over those defaults. Its `max_new_tokens` caps every request."},
              {"--max-logprobs", integer(s.max_logprobs, kUnlimited),
               "The most logprobs that a request may ask for at one position; -1 is the whole "
               "vocabulary."},
              {"--logprobs-mode",
               choice(s.logprobs_mode, {{"raw_logprobs", LogprobsMode::kRawLogprobs},
                                        {"raw_logits", LogprobsMode::kRawLogits},
                                        {"processed_logprobs", LogprobsMode::kProcessedLogprobs},
                                        {"processed_logits", LogprobsMode::kProcessedLogits}}),
               "Whether logprobs are taken before or after penalties, temperature and cut-offs."},
              {"--structured-outputs-config", structured,
               "Takes `disable_any_whitespace` and `reasoning_parser`."},
              {"--guided-decoding-disable-any-whitespace", toggle(s.disable_any_whitespace),
               "An older form of that `disable_any_whitespace`."},
              {"$VLLM_MAX_STOP_STRINGS", integer(s.max_stop_strings, 0),
               "The most stop strings in a request."},
          }};
}

FlagGroup memory_flags(Draft& draft) {
  MemorySettings& s = draft.settings.memory;
  return {"Memory",
          {
              {"--gpu-memory-utilization --device-memory-utilization",
               fraction(s.gpu_memory_utilization),
               "The share of each device's memory for weights, buffers and KV. On the CPU, of the "
               "machine's or the container's."},
              {"--kv-cache-memory-bytes", integer(s.kv_cache_memory_bytes, 1),
               "The size of each rank's KV cache, in place of what that share leaves."},
              {"$VLLM_CPU_KVCACHE_SPACE", gibibytes(s.cpu_kv_cache_bytes),
               "The same on the CPU, where it beats the flag."},
              {"--num-gpu-blocks-override", integer(s.num_gpu_blocks_override, 1),
               "The size of the KV cache, in blocks of every attention layer. A recurrent model "
               "gets one sequence's states on top."},
              {"--kv-cache-dtype",
               one_of(draft.kv_cache_dtype, {"auto", "fp8", "fp8_e4m3", "bfloat16", "float16"}),
               "`auto` is the same as `--dtype`; `fp8` is E4M3, and halves the cache."},
              {"--block-size", integer(s.block_size, 1, 1 << 16),
               "Tokens in a KV block, rounded up to a multiple of 16."},
              {"--enable-prefix-caching", toggle(s.enable_prefix_caching),
               "Reuses the KV of prompts that begin alike."},
              {"--share-prefixes-between-keys", toggle(s.share_prefixes_between_keys),
               "Lets keys hit each other's cached prompts, and so learn what others have sent."},
              {"--request-memory-bytes", integer(s.request_memory_bytes, 1 << 20),
               "The memory that open requests may hold, and one of them a quarter of. By default "
               "16 times `--max-request-bytes`, at least 512M, and at most a quarter of what is "
               "free once the model has loaded."},
          }};
}

FlagGroup tier_flags(TierSettings& s) {
  return {"KV tiers",
          {
              {"--kv-offloading-size", gibibytes(s.offloading_bytes),
               "Host memory for the KV that a replica's ranks evict, all of them together."},
              {"--swap-space", gibibytes(s.swap_bytes),
               "Host memory for each rank, for the KV of preempted requests alone."},
              {"--preemption-mode", one_of(s.preemption_mode, {"recompute", "swap"}),
               "`recompute` turns `--swap-space` off, and `swap` makes its default 4."},
              {"--kv-cache-dir", text(s.folder, "FOLDER"),
               "Keeps evicted KV on disk, and all that is cached at a clean shutdown."},
              {"--kv-cache-dir-size", gibibytes(s.folder_bytes),
               "The most that is kept there, by all servers together. The default is 16."},
          }};
}

FlagGroup scheduler_flags(SchedulerSettings& s) {
  return {
      "Scheduler",
      {
          {"--max-num-batched-tokens", integer(s.max_num_batched_tokens, 1),
           "The most tokens in a step. The default depends on the device."},
          {"--max-num-seqs", integer(s.max_num_seqs, 1),
           "The most sequences in a step. The default depends on the device."},
          {"--long-prefill-token-threshold", integer(s.long_prefill_token_threshold, 0),
           "The most tokens of one prompt in a step; 0 is no limit."},
          {"--scheduling-policy", choice(s.priority_policy, {{"fcfs", false}, {"priority", true}}),
           "By arrival, or by each request's `priority`, lowest first."},
          {"--async-scheduling", toggle(s.async_scheduling),
           "Plans a step while the last one runs, on a device that can overlap them."},
          {"--max-num-queued-reqs", integer(s.max_num_queued_reqs, 1),
           "Past this many requests, waiting and running, a new one gets 503. The default is "
           "bounded too."},
          {"--max-num-queued-tokens", integer(s.max_num_queued_tokens, 1),
           "The same for prompt tokens that are not yet computed."},
      }};
}

FlagGroup recovery_flags(RecoverySettings& s) {
  return {
      "Recovery",
      {
          {"--hang-timeout", seconds(s.hang_timeout, 0.01),
           "A worker that makes no progress for this long is replaced."},
          {"--recovery-timeout", seconds(s.recovery_timeout, 0.01),
           "After this long with no working worker, every request gets 503 and the server exits."},
          {"--shutdown-timeout", seconds(s.shutdown_timeout),
           "How long open requests may take to finish after SIGTERM or SIGINT."},
          {"--crash-report-dir", text(s.crash_report_dir, "FOLDER"),
           "Gets a report of each fault, with no text or token, for `relight replay`."},
          {"--inject-fault", injected_faults(s.injected_faults),
           "Causes a real fault in a worker or the front, and may be repeated. The kinds are "
           "crash-on-token, "
           "hang-on-token, crash-at-position, crash-above-batch-tokens, oom-above-batch-tokens, "
           "crash-always-after-step, corrupt-kv-then-crash, corrupt-state-then-crash, "
           "crash-in-draft-after-step, slow-disk, "
           "front-crash-on-token and front-hang-on-token."},
      }};
}

FlagGroup parallel_flags(Draft& draft) {
  ParallelSettings& s = draft.settings.parallel;
  return {
      "Parallel",
      {
          {"--tensor-parallel-size -tp", integer(s.tensor_parallel_size, 1, kMostRanks),
           "Splits each layer over this many ranks."},
          {"--pipeline-parallel-size -pp", integer(s.pipeline_parallel_size, 1, kMostRanks),
           "Splits the layers into this many stages."},
          {"--data-parallel-size -dp", integer(s.data_parallel_size, 1, kMostRanks),
           "Runs this many replicas behind one front."},
          {"--data-parallel-size-local -dpl", integer(draft.local_replicas, 0, kMostRanks),
           "The replicas on this host. If it is given, it must be an even share."},
          {"$VLLM_CPU_OMP_THREADS_BIND", cpu_list(s.cpus),
           "The CPUs that workers share, such as `0-7,16-23`. By default, all that the process may "
           "use."},
          {"--distributed-executor-backend",
           choice(s.use_ray, {{"mp", false}, {"uni", false}, {"ray", true}}),
           "`ray` places workers on an existing Ray cluster."},
          {"--data-parallel-backend -dpb",
           choice(draft.replicas_use_ray, {{"mp", false}, {"ray", true}}), "The same."},
          {"--worker-use-ray", toggle(draft.worker_use_ray),
           "An older form of `--distributed-executor-backend ray`."},
          {"--nnodes -n", integer(s.nnodes, 1, kMostRanks), "How many hosts share the ranks."},
          {"--node-rank -r", integer(s.node_rank, 0, kMostRanks),
           "This host's number. Host 0 runs the front."},
          {"--headless", toggle(s.headless), "Runs workers only, as every host but 0 does."},
          {"--master-addr", text(s.master_addr, "HOST"), "The address of host 0."},
          {"--master-port", integer(s.master_port, 1), "The port where the other hosts join it."},
          {"$RELIGHT_CLUSTER_SECRET", text(s.cluster_secret, "SECRET"),
           "What a host must know to join."},
      }};
}

FlagGroup lora_flags(LoraSettings& s) {
  return {
      "LoRA",
      {
          {"--enable-lora", toggle(s.enable_lora),
           "Serves PEFT adapters, chosen by a request's `model`."},
          {"--lora-modules", lora_modules(s.modules),
           "Adapters to load at start-up, each a folder or a hub name. JSON with `name` and `path` "
           "works too."},
          {"--max-loras", integer(s.max_loras, 1, 1024), "The most distinct adapters in a step."},
          {"--max-lora-rank", integer(s.max_lora_rank, 1, 1024),
           "The largest rank that an adapter may have."},
          {"$VLLM_ALLOW_RUNTIME_LORA_UPDATING", toggle(s.allow_runtime_updating),
           "Lets clients load and unload adapters."},
      }};
}

}  // namespace

std::vector<FlagGroup> engine_flags(Draft& draft) {
  Settings& settings = draft.settings;
  return {model_flags(draft),
          sampling_flags(settings),
          memory_flags(draft),
          tier_flags(draft.settings.tiers),
          scheduler_flags(settings.scheduler),
          recovery_flags(settings.recovery),
          parallel_flags(draft),
          speculation_flags(draft),
          picture_flags(settings.pictures),
          lora_flags(settings.lora)};
}

}  // namespace relight::options
