// The flags of vLLM, present and past, that Relight does not act on.

#include <array>

#include "common/options/bindings.h"
#include "common/options/table.h"
#include "common/options/words.h"

namespace relight::options {
namespace {

// Flags that share a reason. Commas separate the flags of a list, and spaces a flag's aliases.
// "--flag=X" is a refused flag that is let through with its default, X.
struct Family {
  std::string_view reason;
  std::string_view switches;
  std::string_view values;
  std::string_view lists;
  std::string_view objects;
};

constexpr std::array kWithoutEffect = {
    Family{.reason = "Relight never runs a checkpoint's code.",
           .switches = "--trust-remote-code",
           .values = "--code-revision"},
    Family{.reason = "Long prompts are always split over steps, which changes no result.",
           .switches = "--enable-chunked-prefill,--long-prefill-token-threshold-adaptive",
           .values = "--max-num-partial-prefills,--max-long-partial-prefills"},
    Family{.reason = "Recovery is always on; see `--hang-timeout` and `--recovery-timeout`.",
           .switches = "--enable-fault-tolerance",
           .values = "--distributed-timeout-seconds,--cpu-distributed-timeout-seconds,"
                     "$VLLM_ENGINE_ITERATION_TIMEOUT_S,$VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS,"
                     "$VLLM_ENGINE_READY_TIMEOUT_S",
           .objects = "--fault-tolerance-config"},
    Family{.reason = "Weights and KV stay on their device, and a preempted request is recomputed.",
           .values = "--swap-space,--preemption-mode,--cpu-offload-gb,--kv-offloading-size,"
                     "--kv-offloading-backend,--offload-backend,--offload-group-size,"
                     "--offload-num-in-group,--offload-prefetch-step",
           .lists = "--cpu-offload-params,--offload-params"},
    Family{.reason = "Experts are split by `--tensor-parallel-size`.",
           .switches = "--enable-expert-parallel -ep,--enable-ep-weight-filter,--enable-eplb",
           .values = "--all2all-backend,--expert-placement-strategy,--num-redundant-experts,"
                     "--eplb-window-size,--eplb-step-interval,--elastic-ep-max-dp-size",
           .objects = "--eplb-config"},
    Family{.reason = "Structured output always uses llguidance.",
           .switches = "--guided-decoding-disable-fallback",
           .values = "--guided-decoding-backend"},
    Family{.reason = "Relight takes text only.",
           .switches = "--language-model-only,--mm-encoder-only,--interleave-mm-strings,"
                       "--skip-mm-profiling,--mm-device-do-normalize,--disable-chunked-mm-input,"
                       "--disable-mm-preprocessor-cache,--trust-request-mm-kwargs,"
                       "--enable-tower-connector-lora",
           .values =
               "--allowed-local-media-path,--mm-processor-cache-gb,--mm-processor-cache-type,"
               "--mm-hasher-algorithm,--mm-shm-cache-max-object-size-mb,--mm-encoder-tp-mode,"
               "--mm-encoder-attn-backend,--mm-encoder-attn-dtype,--mm-encoder-fp8-scale-path,"
               "--mm-encoder-fp8-scale-save-path,--mm-encoder-fp8-scale-save-margin,"
               "--video-pruning-rate,--video-pruning-method,--mm-tensor-ipc,"
               "--mm-processor-device,--mm-ipc-gpu-memory-gb",
           .lists = "--allowed-media-domains",
           .objects = "--limit-mm-per-prompt,--media-io-kwargs,--mm-processor-kwargs,"
                      "--ec-manager-config"},
    Family{.reason = "Relight runs no model of the kind that this tunes.",
           .switches = "--enable-mamba-cache-stochastic-rounding,--use-replayssm,--enable-hc-sp,"
                       "--enable-mamba-shared-prefix-checkpoint,--kv-sharing-fast-prefill,"
                       "--enable-flash-late-interaction,--cohere-is-reasoning-model",
           .values = "--mamba-backend,--mamba-ssu-algorithm,--mamba-cache-philox-rounds,"
                     "--mamba-cache-dtype,--mamba-ssm-cache-dtype,--mamba-block-size,"
                     "--mamba-cache-mode,--replayssm-buffer-len,--gdn-prefill-backend,"
                     "--kda-prefill-backend,--kda-decode-backend,--sparse-indexer-topk-backend,"
                     "--max-lora-cls-labels,--cohere-format",
           .objects = "--engram-config"},
    Family{.reason = "Relight's logs, metrics and replies do not vary with it.",
           .switches = "--aggregate-engine-logging,--kv-cache-metrics,--cudagraph-metrics,"
                       "--enable-layerwise-nvtx-tracing,--enable-mfu-metrics,--jit-monitor-verbose,"
                       "--enable-logging-iteration-details,--enable-log-deltas,--log-error-stack,"
                       "--use-tqdm-on-load,--disable-fastapi-docs,--enable-offline-docs,"
                       "--fail-on-environ-validation,--ray-workers-use-nsight,--enable-reasoning",
           .values = "--log-config-file,--show-hidden-metrics-for-version,--jit-monitor-mode,"
                     "--kv-cache-metrics-sample,--fingerprint-mode,--fingerprint-value",
           .lists = "--collect-detailed-traces",
           .objects = "--logging-config,--custom-histogram-buckets,--profiler-config"},
    Family{.reason = "It tunes vLLM's internals.",
           .switches = "--allow-deprecated-quantization,--use-fp64-gumbel,--disable-cascade-attn,"
                       "--enable-cumem-allocator,--enable-nccl-comm-suspend,--numa-bind,"
                       "--sleep-mode-offload-cudagraph,--dcp-q-replicate,--enable-dbo,"
                       "--enable-batch-sharded-sampling,--enable-shm-tensor-arena,"
                       "--disable-nccl-for-dp-synchronization,--disable-custom-all-reduce,"
                       "--swa-bounded-replay,--fully-sharded-loras,--specialize-active-lora,"
                       "--scheduler-reserve-full-isl,--disable-hybrid-kv-cache-manager,"
                       "--enable-flashinfer-autotune,--engine-use-ray,--use-v2-block-manager,"
                       "--disable-async-output-proc,--disable-frontend-multiprocessing,"
                       "--multi-step-stream-outputs,--disable-logprobs-during-spec-decoding,"
                       "--speculative-disable-mqa-scorer",
           .values =
               "--optimization-level -O,--performance-mode,--attention-backend,--moe-backend,"
               "--linear-backend,--model-impl,--renderer-num-workers,--api-server-count -asc,"
               "--safetensors-load-strategy,--safetensors-prefetch-num-threads,"
               "--safetensors-prefetch-block-size,--pt-load-map-location,"
               "--max-parallel-loading-workers,--dcp-comm-backend,"
               "--dcp-kv-cache-interleave-size,--cp-kv-cache-interleave-size,--ubatch-size,"
               "--dbo-decode-token-threshold,--dbo-prefill-token-threshold,--dp-sync-interval,"
               "--data-parallel-rpc-port -dpp,--data-parallel-supervisor-port,"
               "--dp-supervisor-probe-interval-s,--dp-supervisor-probe-timeout-s,"
               "--dp-supervisor-probe-failure-threshold,--prefix-caching-hash-algo,"
               "--prefix-cache-retention-interval,--prefix-match-unit,--lora-dtype,"
               "--max-cpu-loras,--lora-extra-vocab-size,--max-num-scheduled-tokens,"
               "--max-num-active-seqs,--watermark,--prefill-schedule-interval,"
               "--max-cudagraph-capture-size,--max-seq-len-to-capture,"
               "--max-context-len-to-capture,--num-lookahead-slots,--num-scheduler-steps,"
               "--scheduler-delay-factor,--max-paddings,--tokenizer-pool-size,"
               "--tokenizer-pool-type,--speculative-max-model-len,"
               "--speculative-disable-by-batch-size,"
               "--speculative-draft-tensor-parallel-size -spec-draft-tp,"
               "--h11-max-incomplete-event-size,--h11-max-header-count",
           .lists = "--cudagraph-capture-sizes --cuda-graph-sizes,--ignore-patterns,"
                    "--numa-bind-nodes,--numa-bind-cpus,--sleep-preserve-parameter-names",
           .objects = "--compilation-config -cc,--attention-config -ac,--kernel-config,"
                      "--ir-op-priority,--additional-config,--model-loader-extra-config,"
                      "--tokenizer-pool-extra-config"},
};

constexpr std::array kUnsupported = {
    Family{.reason = "Relight's server runs no Python, so it loads no plug-in.",
           .values = "--middleware,--tool-parser-plugin,--reasoning-parser-plugin,--tool-server,"
                     "--io-processor-plugin,--worker-cls=auto,--worker-extension-cls,"
                     "--scheduler-cls,--logits-processor-pattern",
           .lists = "--logits-processors",
           .objects = "--model-class-overrides"},
    Family{.reason = "One front runs all replicas; use `--data-parallel-size` and `--nnodes`.",
           .switches = "--data-parallel-hybrid-lb -dph,--data-parallel-external-lb -dpe,"
                       "--data-parallel-multi-port-external-lb -dpm,--enable-elastic-ep",
           .values = "--data-parallel-rank -dpn,--data-parallel-start-rank -dpr=0,"
                     "--data-parallel-size-local -dpl,--data-parallel-address -dpa"},
    Family{.reason = "Choose cards with CUDA_VISIBLE_DEVICES.", .values = "--device-ids"},
    Family{.reason = "Relight reads Hugging Face's config.json, tokenizer.json and safetensors.",
           .switches = "--skip-tokenizer-init,$VLLM_USE_MODELSCOPE",
           .values = "--hf-config-path,--quantization-param-path,--qlora-adapter-name-or-path"},
    Family{.reason = "Relight has no such route or field.",
           .switches = "--grpc,--tokens-only,--enable-scale-out,--enable-sleep-mode,"
                       "--enable-prompt-embeds,--enable-mm-embeds,--enable-return-routed-experts,"
                       "--return-sampling-mask,--enable-trace-replay,--enable-per-request-metrics",
           .values = "--grpc-port,--per-request-spec-decode-metrics=none",
           .objects = "--aux-output-config,--weight-transfer-config"},
    Family{.reason = "KV does not move between servers.",
           .objects = "--kv-transfer-config,--kv-events-config,--ec-transfer-config"},
    Family{.reason = "Restart the server to load a new certificate.",
           .switches = "--enable-ssl-refresh"},
    Family{.reason = "Ignoring it would change results.",
           .switches = "--disable-sliding-window,--calculate-kv-scales,--enable-lora-bias,"
                       "--enable-mixed-moe-lora-format,--enable-moe-shared-loras,"
                       "--enable-prompt-adapter,--guided-decoding-disable-additional-properties",
           .values = "--decode-context-parallel-size -dcp=1,--prefill-context-parallel-size -pcp=1,"
                     "--tool-strict-level=auto,--anthropic-disabled-thinking-effort=auto,"
                     "--long-lora-scaling-factors,--max-prompt-adapters=1,"
                     "--max-prompt-adapter-token=0,--speculative-model-quantization,"
                     "--spec-decoding-acceptance-method=rejection_sampler",
           .lists = "--lora-target-modules,--kv-cache-dtype-skip-layers,--prompt-adapters",
           .objects = "--quantization-config,--default-mm-loras,--watermark-config,"
                      "--diffusion-config -dc,--reasoning-config,--override-neuron-config"},
};

template <typename Bind>
void add_family(FlagGroup& group, const Family& family, Bind bind) {
  for (const auto& [list, shape] :
       {std::pair{family.switches, Shape::kSwitch}, std::pair{family.values, Shape::kValue},
        std::pair{family.lists, Shape::kList}, std::pair{family.objects, Shape::kObject}}) {
    for (const std::string_view entry : split(list, ',')) {
      const std::vector<std::string_view> parts = split(entry, '=');
      const std::string_view neutral = parts.size() > 1 ? parts[1] : "";
      group.flags.push_back({parts[0], bind(shape, family.reason, neutral), family.reason});
    }
  }
}

// Accepts the values that mean the formats which Relight reads anyway.
Flag format_flag(std::string_view name, std::vector<std::string_view> same_formats) {
  Binding binding = detail::choice("", std::move(same_formats), [](size_t) {});
  binding.placeholder.clear();
  return {name, std::move(binding), "Only a value that means Hugging Face's formats is accepted."};
}

}  // namespace

std::vector<FlagGroup> vllm_only_flags() {
  FlagGroup ignored{.title = "Accepted, with no effect", .brief = true};
  for (const Family& family : kWithoutEffect) {
    add_family(ignored, family, [](Shape shape, std::string_view reason, std::string_view) {
      return no_effect(shape, reason);
    });
  }
  FlagGroup refused{.title = "Not supported", .brief = true};
  for (const Family& family : kUnsupported) add_family(refused, family, unsupported);
  refused.flags.push_back(format_flag("--tokenizer-mode", {"auto", "hf", "slow"}));
  refused.flags.push_back(format_flag("--config-format", {"auto", "hf"}));
  refused.flags.push_back(format_flag(
      "--load-format",
      {"auto", "hf", "safetensors", "fastsafetensors", "instanttensor", "runai_streamer"}));
  return {std::move(ignored), std::move(refused)};
}

}  // namespace relight::options
