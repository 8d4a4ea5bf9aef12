// The flags of vLLM, present and past, that Relight does not act on.

#include <array>

#include "common/options/bindings.h"
#include "common/options/table/table.h"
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
           .values = "--max-num-partial-prefills,--max-long-partial-prefills,"
                     "--pp-microbatch-min-tokens"},
    Family{.reason = "Recovery is always on; see `--hang-timeout` and `--recovery-timeout`.",
           .switches = "--enable-fault-tolerance",
           .values = "--distributed-timeout-seconds,--cpu-distributed-timeout-seconds,"
                     "$VLLM_ENGINE_ITERATION_TIMEOUT_S,$VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS,"
                     "$VLLM_ENGINE_READY_TIMEOUT_S,"
                     "--all2all-timeout-seconds,"
                     "--data-parallel-coordinator-startup-timeout-seconds",
           .objects = "--fault-tolerance-config,--watchdog-config"},
    Family{.reason = "Relight offloads KV by itself.", .values = "--kv-offloading-backend"},
    Family{.reason = "Weights stay on their device.",
           .values = "--cpu-offload-gb,--offload-backend,--offload-group-size,"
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
    Family{.reason = "Every rank runs the whole vision tower, in steps, and keeps its output.",
           .switches = "--skip-mm-profiling,--mm-device-do-normalize,--disable-chunked-mm-input,"
                       "--disable-mm-preprocessor-cache,--mm-encoder-fp8-scale-save-every-wrap",
           .values = "--mm-processor-cache-type,--mm-hasher-algorithm,"
                     "--mm-shm-cache-max-object-size-mb,--mm-encoder-tp-mode,"
                     "--mm-encoder-attn-backend,--mm-encoder-attn-dtype,"
                     "--mm-encoder-fp8-scale-path,--mm-encoder-fp8-scale-save-path,"
                     "--mm-encoder-fp8-scale-save-margin,--mm-tensor-ipc,--mm-processor-device,"
                     "--mm-ipc-gpu-memory-gb,--encoder-cache-size,--mm-shm-cache-buffer-name",
           .objects = "--ec-manager-config"},
    Family{.reason = "Pictures always stay where they are in a message, and are sized by the "
                     "server's flags alone.",
           .switches = "--interleave-mm-strings,--trust-request-mm-kwargs"},
    Family{.reason = "Relight takes no video, adapts no vision tower, and always runs the decoder.",
           .switches = "--mm-encoder-only,--enable-tower-connector-lora",
           .values = "--video-pruning-rate,--video-pruning-method"},
    Family{.reason = "Recurrent states are always float32, and have one kernel on each device.",
           .switches = "--enable-mamba-cache-stochastic-rounding,--use-replayssm",
           .values = "--mamba-backend,--mamba-ssu-algorithm,--mamba-cache-philox-rounds,"
                     "--mamba-cache-dtype,--mamba-ssm-cache-dtype,--mamba-prefill-backend,"
                     "--replayssm-buffer-len,--gdn-prefill-backend"},
    Family{.reason = "Full attention, windows and recurrent states share one pool, and snapshots "
                     "are taken where prompts end or branch.",
           .switches = "--disable-hybrid-kv-cache-manager,--enable-mamba-shared-prefix-checkpoint",
           .values = "--mamba-block-size,--mamba-cache-mode,--prefix-cache-retention-interval,"
                     "--prefix-match-unit"},
    Family{.reason = "Relight runs no model of the kind that this tunes.",
           .switches = "--enable-hc-sp,--enable-flash-late-interaction,--cohere-is-reasoning-model",
           .values = "--kda-prefill-backend,--kda-decode-backend,--sparse-indexer-topk-backend,"
                     "--max-lora-cls-labels,--cohere-format",
           .objects = "--engram-config"},
    Family{.reason = "It limits a feature that Relight lacks.",
           .values = "--endpoint-plugin-stop-timeout,--grpc-port,--sleep-mode-backend,"
                     "--max-async-kv-loads-per-step,--max-num-inflight-kv-loads,"
                     "--max-prompt-adapters,--max-prompt-adapter-token"},
    Family{.reason = "An adapter may change any layer, up to `--max-lora-rank`.",
           .switches = "--enable-lora-embedding-modules",
           .values = "--max-expert-lora-rank"},
    Family{.reason = "`--max-request-bytes` bounds what is tokenized.",
           .values = "--max-tokenize-tokens"},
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
                       "--scheduler-reserve-full-isl,--kv-sharing-fast-prefill,"
                       "--enable-flashinfer-autotune,--engine-use-ray,--use-v2-block-manager,"
                       "--disable-async-output-proc,--disable-frontend-multiprocessing,"
                       "--multi-step-stream-outputs,--disable-logprobs-during-spec-decoding,"
                       "--speculative-disable-mqa-scorer,"
                       "--enable-extensible-kv-cache,--enable-prefill-hold,--monokernel,"
                       "--release-weight-page-cache,--shuffle-safetensors-files",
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
               "--lora-dtype,"
               "--max-cpu-loras,--lora-extra-vocab-size,--max-num-scheduled-tokens,"
               "--max-num-active-seqs,--watermark,--prefill-schedule-interval,"
               "--max-cudagraph-capture-size,--max-seq-len-to-capture,"
               "--max-context-len-to-capture,--num-lookahead-slots,--num-scheduler-steps,"
               "--scheduler-delay-factor,--max-paddings,--tokenizer-pool-size,"
               "--tokenizer-pool-type,"
               "--speculative-disable-by-batch-size,"
               "--speculative-draft-tensor-parallel-size -spec-draft-tp,"
               "--h11-max-incomplete-event-size,--h11-max-header-count,"
               "--async-scheduling-depth,--cache-aware-admission-threshold,"
               "--cache-aware-admission-window,--dbo-schedule,--lora-split-k-reduction,"
               "--prefill-hold-max-wait,--prefill-hold-ttft-weight,--data-parallel-address -dpa,"
               "--decode-context-parallel-size -dcp,--headless-client-handshake-address",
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
           .values = "--data-parallel-rank -dpn,--data-parallel-start-rank -dpr=0"},
    Family{.reason = "Choose cards with CUDA_VISIBLE_DEVICES or RELIGHT_VULKAN_DEVICES.",
           .values = "--device-ids"},
    Family{.reason = "Relight reads only the files of transformers and of Mistral.",
           .switches = "--skip-tokenizer-init,$VLLM_USE_MODELSCOPE",
           .values = "--hf-config-path,--quantization-param-path,--qlora-adapter-name-or-path"},
    Family{.reason = "Relight has no such route or field.",
           .switches = "--grpc,--tokens-only,--enable-scale-out,--enable-sleep-mode,"
                       "--enable-prompt-embeds,--enable-mm-embeds,--enable-return-routed-experts,"
                       "--return-sampling-mask,--enable-trace-replay,--enable-per-request-metrics,"
                       "--checkpoint-prepare-on-startup,--enable-prompt-token-ids",
           .values = "--per-request-spec-decode-metrics=none",
           .objects = "--aux-output-config,--weight-transfer-config,--mm-tensor-refs-config"},
    Family{.reason = "Weights and caches do not move between servers.",
           .objects = "--kv-transfer-config,--kv-events-config,--ec-transfer-config,"
                      "--ec-events-config,--model-share-config"},
    Family{.reason = "`relight reload`, or SIGHUP, loads a new certificate.",
           .switches = "--enable-ssl-refresh"},
    Family{.reason = "Ignoring it would change results.",
           .switches = "--enable-prompt-adapter,"
                       "--guided-decoding-disable-additional-properties",
           .values = "--prefill-context-parallel-size -pcp=1,"
                     "--spec-decoding-acceptance-method=rejection_sampler",
           .lists = "--prompt-adapters,--masked-token-ids",
           .objects = "--quantization-config,--watermark-config,"
                      "--diffusion-config -dc,--override-neuron-config"},
};

// Refused only while the feature that they alter is on.
constexpr Family kAltersAdapters{
    .reason = "With `--enable-lora`, ignoring it would change results.",
    .switches = "--enable-lora-bias,--enable-mixed-moe-lora-format,--enable-moe-shared-loras",
    .values = "--long-lora-scaling-factors",
    .lists = "--lora-target-modules",
    .objects = "--default-mm-loras"};
constexpr Family kAltersFp8Cache{.reason = "With an FP8 cache, ignoring it would change results.",
                                 .switches = "--calculate-kv-scales",
                                 .lists = "--kv-cache-dtype-skip-layers"};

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

// These rows come last, so `is_on` sees what the others have assigned.
void add_family_if(FlagGroup& group, const Family& family, const std::function<bool()>& is_on) {
  add_family(group, family, [&](Shape shape, std::string_view reason, std::string_view neutral) {
    const auto assign = [=](const Given& given) {
      return (is_on() ? unsupported(shape, reason, neutral) : no_effect(shape)).assign(given);
    };
    return Binding{.shape = shape, .assign = assign};
  });
}

}  // namespace

std::vector<FlagGroup> vllm_only_flags(const Draft& draft) {
  FlagGroup ignored{.title = "Accepted, with no effect", .brief = true};
  for (const Family& family : kWithoutEffect) {
    add_family(ignored, family, [](Shape shape, std::string_view reason, std::string_view) {
      return no_effect(shape, reason);
    });
  }
  FlagGroup refused{.title = "Not supported", .brief = true};
  for (const Family& family : kUnsupported) add_family(refused, family, unsupported);
  add_family_if(refused, kAltersAdapters, [&draft] { return draft.settings.lora.enable_lora; });
  add_family_if(refused, kAltersFp8Cache,
                [&draft] { return draft.kv_cache_dtype.starts_with("fp8"); });
  return {std::move(ignored), std::move(refused)};
}

}  // namespace relight::options
