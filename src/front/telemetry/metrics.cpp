#include "front/telemetry/metrics.h"

#include <fmt/ranges.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <deque>
#include <mutex>
#include <vector>

#include "common/base/logging/log_output.h"
#include "front/intake/admission.h"

namespace relight::engine {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
using Buckets = Histogram::BucketBoundaries;

const Buckets kFirstTokenSeconds = {.001, .005, .01, .02, .04, .06, .08, .1, .25, .5,  .75,
                                    1,    2.5,  5,   7.5, 10,  20,  40,  80, 160, 640, 2560};
const Buckets kPerTokenSeconds = {.01, .025, .05, .075, .1,  .15, .2, .3, .4, .5,
                                  .75, 1,    2.5, 5,    7.5, 10,  20, 40, 80};
const Buckets kRequestSeconds = {.3, .5, .8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
                                 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
const Buckets kStepTokens = {1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384};
const Buckets kChoices = {1, 2, 5, 10, 20};
const Buckets kCopyBytes = {1e6, 5e6, 10e6, 20e6, 40e6, 60e6, 80e6, 100e6, 150e6, 200e6};
const Buckets kRecoverySeconds = {.025, .05, .1, .25, .5, 1, 2.5, 5, 10, 20, 40, 80};

// In the order of Outcome. The last never happens here, but dashboards look for it.
constexpr std::array<std::string_view, 5> kFinishedReasons = {"stop", "length", "abort", "error",
                                                              "repetition"};

Buckets one_two_five_up_to(int64_t most) {
  Buckets buckets;
  for (int64_t power = 1; power <= most; power *= 10) {
    for (const int64_t bound : {power, 2 * power, 5 * power}) {
      if (bound <= most) buckets.push_back(static_cast<double>(bound));
    }
  }
  return buckets;
}

// Makes series that share labels. Asking again for a name adds to the same family.
class Series {
 public:
  Series(prometheus::Registry& registry, prometheus::Labels labels)
      : registry_(registry), labels_(std::move(labels)) {}

  Series with(const prometheus::Labels& more) const {
    prometheus::Labels labels = labels_;
    labels.insert(more.begin(), more.end());
    return {registry_, std::move(labels)};
  }

  Gauge& gauge(const char* name, const char* help) const {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add(labels_);
  }
  Counter& counter(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry_).Add(labels_);
  }
  Histogram& histogram(const char* name, const char* help, const Buckets& buckets) const {
    auto& family = prometheus::BuildHistogram().Name(name).Help(help).Register(registry_);
    return family.Add(labels_, buckets);
  }

  template <size_t kCount>
  std::array<Counter*, kCount> counters(const char* name, const char* help, const char* label,
                                        const std::array<std::string_view, kCount>& values) const {
    std::array<Counter*, kCount> made{};
    std::ranges::transform(values, made.begin(), [&](std::string_view value) {
      return &with({{label, std::string(value)}}).counter(name, help);
    });
    return made;
  }

 private:
  prometheus::Registry& registry_;
  prometheus::Labels labels_;
};

void raise_to(Counter& counter, double total) { counter.Increment(total - counter.Value()); }

struct TierSeries {
  struct Copies {
    Counter& bytes;
    Counter& seconds;
    Histogram& sizes;

    void set(double all_bytes, double all_seconds) const {
      if (all_bytes > bytes.Value()) sizes.Observe(all_bytes - bytes.Value());
      raise_to(bytes, all_bytes);
      raise_to(seconds, all_seconds);
    }
  };

  Series series;

  Counter& restored = series.counter("relight:kv_restored_tokens_total",
                                     "Tokens whose KV came back from host memory or disk.");
  Counter& queries = series.counter("vllm:external_prefix_cache_queries_total",
                                    "Prompt tokens looked up in host memory and on disk.");
  Counter& hits = series.counter("vllm:external_prefix_cache_hits_total",
                                 "Prompt tokens found in host memory or on disk.");
  Copies stores{
      series.counter("vllm:kv_offload_store_bytes_total", "Bytes copied to host memory."),
      series.counter("vllm:kv_offload_store_time_total", "Seconds of copying to host memory."),
      series.histogram("vllm:kv_offload_store_size", "Bytes stored in a step.", kCopyBytes)};
  Copies loads{
      series.counter("vllm:kv_offload_load_bytes_total", "Bytes copied from host memory."),
      series.counter("vllm:kv_offload_load_time_total", "Seconds of copying from host memory."),
      series.histogram("vllm:kv_offload_load_size", "Bytes loaded in a step.", kCopyBytes)};
  Counter& dropped = series.counter("vllm:kv_offload_allocation_failure_total",
                                    "Copies that host memory had no room for.");
  Gauge& host_usage =
      series.gauge("vllm:kv_offload_cpu_cache_resident_perc", "Host memory with KV, from 0 to 1.");
  Gauge& host_held = series.gauge("vllm:kv_offload_cpu_cache_usage_perc",
                                  "Host memory that copies hold, from 0 to 1.");
  Counter& written =
      series.counter("vllm:kv_offload_tiering_write_bytes_total", "Bytes written to disk.");
  Counter& read =
      series.counter("vllm:kv_offload_tiering_read_bytes_total", "Bytes read from disk.");
  Counter& failed_writes = series.counter("vllm:kv_offload_tiering_cascade_job_failures_total",
                                          "Writes to disk that failed.");
  Counter& failed_reads = series.counter("vllm:kv_offload_tiering_promotion_job_failures_total",
                                         "Reads from disk that failed, or found damage.");
  Counter& disk_stalls = series.counter("relight:kv_disk_stalls_total",
                                        "Times that requests gave up waiting for the disk.");
  Gauge& disk_bytes = series.gauge("relight:kv_disk_bytes", "KV that is on disk.");
  // Earlier releases of vLLM had this name.
  Gauge& old_host_usage =
      series.gauge("vllm:cpu_cache_usage_perc", "Host memory with KV, from 0 to 1.");

  void set(const core::TierStats& stats) const {
    raise_to(restored, stats.restored_tokens);
    raise_to(queries, stats.prefix_queries);
    raise_to(hits, stats.prefix_hits);
    stores.set(stats.stored_bytes, stats.store_seconds);
    loads.set(stats.loaded_bytes, stats.load_seconds);
    raise_to(dropped, stats.dropped_stores);
    raise_to(written, stats.written_bytes);
    raise_to(read, stats.read_bytes);
    raise_to(failed_writes, stats.failed_writes);
    raise_to(failed_reads, stats.failed_reads);
    raise_to(disk_stalls, stats.disk_stalls);
    host_usage.Set(1.0 * stats.host_bytes_used / std::max<int64_t>(stats.host_bytes, 1));
    host_held.Set(1.0 * stats.host_bytes_held / std::max<int64_t>(stats.host_bytes, 1));
    old_host_usage.Set(host_usage.Value());
    disk_bytes.Set(stats.disk_bytes_used);
  }
};

struct ReplicaSeries {
  Series series;
  Buckets lengths;
  TierSeries tiers{series};

  Gauge& running = series.gauge("vllm:num_requests_running", "Sequences that are running.");
  Gauge& waiting = series.gauge("vllm:num_requests_waiting", "Sequences that wait to run.");
  Gauge& kv_usage = series.gauge("vllm:kv_cache_usage_perc", "KV cache in use, from 0 to 1.");

  Counter& prompt_tokens = series.counter("vllm:prompt_tokens_total", "Prompt tokens processed.");
  Counter& cached_tokens =
      series.counter("vllm:prompt_tokens_cached_total", "Prompt tokens that the cache held.");
  Counter& generated = series.counter("vllm:generation_tokens_total", "Tokens generated.");
  Counter& prefix_queries =
      series.counter("vllm:prefix_cache_queries_total", "Tokens looked up in the prefix cache.");
  Counter& prefix_hits =
      series.counter("vllm:prefix_cache_hits_total", "Tokens found in the prefix cache.");
  Counter& preemptions = series.counter("vllm:num_preemptions_total", "Sequences preempted.");
  Counter& drafts = series.counter("vllm:spec_decode_num_drafts_total", "Drafts tried.");
  Counter& draft_tokens =
      series.counter("vllm:spec_decode_num_draft_tokens_total", "Draft tokens tried.");
  Counter& accepted_draft_tokens =
      series.counter("vllm:spec_decode_num_accepted_tokens_total", "Draft tokens accepted.");
  std::array<Counter*, kFinishedReasons.size()> ended = series.counters(
      "vllm:request_success_total", "Choices that ended.", "finished_reason", kFinishedReasons);

  Histogram& first_token = series.histogram("vllm:time_to_first_token_seconds",
                                            "From arrival to the first token.", kFirstTokenSeconds);
  Histogram& token_gap = series.histogram("vllm:inter_token_latency_seconds",
                                          "From one output to the next.", kPerTokenSeconds);
  Histogram& time_per_token =
      series.histogram("vllm:request_time_per_output_token_seconds",
                       "A choice's mean time for each token after the first.", kPerTokenSeconds);
  Histogram& latency = series.histogram("vllm:e2e_request_latency_seconds",
                                        "From arrival to the end.", kRequestSeconds);
  Histogram& queue_time = series.histogram("vllm:request_queue_time_seconds",
                                           "From arrival to the first step.", kRequestSeconds);
  Histogram& inference_time = series.histogram("vllm:request_inference_time_seconds",
                                               "From the first step to the last.", kRequestSeconds);
  Histogram& prefill_time =
      series.histogram("vllm:request_prefill_time_seconds",
                       "From the first step to the first token.", kRequestSeconds);
  Histogram& decode_time = series.histogram("vllm:request_decode_time_seconds",
                                            "From the first token to the last.", kRequestSeconds);
  Histogram& prompt_length =
      series.histogram("vllm:request_prompt_tokens", "Tokens in a prompt.", lengths);
  Histogram& choice_length =
      series.histogram("vllm:request_generation_tokens", "Tokens in a choice.", lengths);
  Histogram& longest_choice = series.histogram("vllm:request_max_num_generation_tokens",
                                               "Tokens in a request's longest choice.", lengths);
  Histogram& max_tokens =
      series.histogram("vllm:request_params_max_tokens", "The max_tokens parameter.", lengths);
  Histogram& choices = series.histogram("vllm:request_params_n", "The n parameter.", kChoices);
  Histogram& step_tokens =
      series.histogram("vllm:iteration_tokens_total", "Tokens in a step.", kStepTokens);

  // Names that vLLM has dropped, and that older dashboards still use.
  Gauge& old_kv_usage = series.gauge("vllm:gpu_cache_usage_perc", "KV cache in use, from 0 to 1.");
  Gauge& old_swapped = series.gauge("vllm:num_requests_swapped",
                                    "Sequences that are swapped out, and not yet back.");
  Gauge& old_prompt_rate =
      series.gauge("vllm:avg_prompt_throughput_toks_per_s", "Prompt tokens a second, lately.");
  Gauge& old_generation_rate = series.gauge("vllm:avg_generation_throughput_toks_per_s",
                                            "Generated tokens a second, lately.");
  Gauge& old_hit_rate =
      series.gauge("vllm:gpu_prefix_cache_hit_rate", "Prefix cache hits, lately, from 0 to 1.");
  Counter& old_prefix_queries = series.counter("vllm:gpu_prefix_cache_queries_total",
                                               "Tokens looked up in the prefix cache.");
  Counter& old_prefix_hits =
      series.counter("vllm:gpu_prefix_cache_hits_total", "Tokens found in the prefix cache.");
  Histogram& old_token_gap = series.histogram("vllm:time_per_output_token_seconds",
                                              "From one output to the next.", kPerTokenSeconds);

  std::array<Counter*, protocol::kFaultCauseNames.size()> restarts =
      series.counters("relight:worker_restarts_total", "Restarts of a worker group.", "cause",
                      protocol::kFaultCauseNames);
  Histogram& recovery_time = series.histogram("relight:recovery_time_seconds",
                                              "From a fault until work resumed.", kRecoverySeconds);
  Counter& lost_prefix_hits =
      series.counter("relight:prefix_cache_lost_hits_total",
                     "Prompt tokens that had run before, but lacked a snapshot or a window.");
  Counter& recomputed =
      series.counter("relight:recomputed_tokens_total", "Tokens computed again after a fault.");
  Counter& tower_runs =
      series.counter("relight:tower_runs_total",
                     "Pictures or tiles that no cache had, and that a vision tower began on.");
  Counter& damaged_blocks =
      series.counter("relight:damaged_kv_blocks_total", "KV blocks that failed their checksums.");
  Counter& culprits =
      series.counter("relight:culprits_found_total", "Requests shown to kill workers alone.");
  Gauge& serving = series.gauge("relight:serving", "1 unless starting, recovering or failed.");
  Gauge& drafts_off =
      series.gauge("relight:drafts_off", "1 once the draft network has failed and is not run.");
  Gauge& degraded =
      series.gauge("relight:degraded", "1 while faults under load keep steps small or plain.");
  Gauge& step_limit = series.gauge("relight:step_token_limit", "The most tokens in a step.");
};

// Before version 3, Prometheus matches a bucket's label as text, and vLLM writes "1.0" for "1".
std::string with_pythons_bucket_labels(std::string_view text) {
  constexpr std::string_view kLabel = R"(,le=")";
  constexpr double kLeastWithExponent = 1e6;
  std::string out;
  for (size_t found = 0; (found = text.find(kLabel)) != std::string_view::npos;) {
    out += text.substr(0, found + kLabel.size());
    text.remove_prefix(found + kLabel.size());
    double bound = 0;
    const char* end = std::from_chars(text.begin(), text.end(), bound).ptr;
    if (end == text.begin() || bound != std::trunc(bound) || bound >= kLeastWithExponent) continue;
    out += fmt::format("{:.1f}", bound);
    text = {end, text.end()};
  }
  return out.append(text);
}

const char* python_bool(bool value) { return value ? "True" : "False"; }

}  // namespace

struct Metrics::Families {
  const Deployment& deployment;
  std::string model_name;

  prometheus::Registry registry{};
  Series model{registry, {{"model_name", model_name}}};
  std::deque<ReplicaSeries> replicas;
  Counter& culprits_refused = model.counter(
      "relight:culprits_refused_total", "Requests, retries included, refused for killing workers.");
  Counter& dropped_log_lines = model.counter("relight:log_lines_dropped_total",
                                             "Lines that were dropped since nothing read the log.");
  std::mutex raising{};  // Scrapes may overlap.

  Counter& rejections(std::string_view reason) const {
    return model.with({{"reason", std::string(reason)}})
        .counter("vllm:admission_rejections_total", "Requests refused by a queue's bound.");
  }

  prometheus::Family<Gauge>& adapter_family =
      prometheus::BuildGauge()
          .Name("vllm:lora_requests_info")
          .Help("The adapters that requests use; its value is when they last changed.")
          .Register(registry);
  Gauge* adapters = nullptr;
};

Metrics::Metrics(const std::string& model_name, const Deployment& deployment)
    : families_(new Families{.deployment = deployment, .model_name = model_name}) {
  for (int32_t replica = 0; replica < deployment.cluster.groups; ++replica) {
    families_->replicas.push_back(
        {.series = families_->model.with({{"engine", std::to_string(replica)}}),
         .lengths = one_two_five_up_to(deployment.kv.max_model_len)});
  }
  families_->rejections(Admission::kTooManyRequests);
  families_->rejections(Admission::kTooManyTokens);
  if (deployment.replica.max_loras > 0) set_adapters({}, {});
}

Metrics::~Metrics() = default;

void Metrics::on_rejected(std::string_view reason) { families_->rejections(reason).Increment(); }

void Metrics::on_culprit_refused() { families_->culprits_refused.Increment(); }

void Metrics::on_first_output(const Timeline& choice) {
  ReplicaSeries& series = families_->replicas[choice.replica];
  series.prompt_tokens.Increment(choice.prompt_tokens);
  series.cached_tokens.Increment(choice.cached_tokens);
  series.first_token.Observe(to_seconds(*choice.first_output - choice.arrived));
}

void Metrics::on_tokens(int32_t replica, int64_t count) {
  families_->replicas[replica].generated.Increment(count);
}

void Metrics::on_token_gap(int32_t replica, Duration gap) {
  families_->replicas[replica].token_gap.Observe(to_seconds(gap));
  families_->replicas[replica].old_token_gap.Observe(to_seconds(gap));
}

void Metrics::on_choice_ended(const Timeline& choice, Outcome outcome) {
  ReplicaSeries& series = families_->replicas[choice.replica];
  series.ended[static_cast<size_t>(outcome)]->Increment();
  series.latency.Observe(to_seconds(choice.ended - choice.arrived));
  series.queue_time.Observe(to_seconds(choice.scheduled.value_or(choice.ended) - choice.arrived));
  series.prompt_length.Observe(choice.prompt_tokens);
  series.choice_length.Observe(choice.generated_tokens);
  series.max_tokens.Observe(choice.max_tokens);
  if (!choice.scheduled || !choice.first_output) return;
  const double decode_seconds = to_seconds(choice.last_output - *choice.first_output);
  series.inference_time.Observe(to_seconds(choice.last_output - *choice.scheduled));
  series.prefill_time.Observe(to_seconds(*choice.first_output - *choice.scheduled));
  series.decode_time.Observe(decode_seconds);
  series.time_per_token.Observe(decode_seconds / std::max<int64_t>(choice.generated_tokens - 1, 1));
}

void Metrics::on_request_ended(int32_t replica, int32_t n, int64_t longest_choice) {
  families_->replicas[replica].choices.Observe(n);
  families_->replicas[replica].longest_choice.Observe(longest_choice);
}

void Metrics::set_adapters(const std::set<std::string>& running,
                           const std::set<std::string>& waiting) {
  Gauge& present = families_->adapter_family.Add(
      {{"max_lora", std::to_string(families_->deployment.replica.max_loras)},
       {"running_lora_adapters", fmt::to_string(fmt::join(running, ","))},
       {"waiting_lora_adapters", fmt::to_string(fmt::join(waiting, ","))}});
  if (&present == families_->adapters) return;
  present.SetToCurrentTime();
  if (families_->adapters != nullptr) families_->adapter_family.Remove(families_->adapters);
  families_->adapters = &present;
}

void Metrics::on_kv_planned(int32_t replica, int32_t blocks) {
  const Deployment& deployment = families_->deployment;
  const protocol::WorkerConfig& worker = deployment.cluster.worker;
  families_->replicas[replica]
      .series
      .with({{"block_size", std::to_string(worker.block_size)},
             {"cache_dtype", worker.fp8_kv_cache ? "fp8" : "auto"},
             {"enable_prefix_caching", python_bool(deployment.replica.prefix_caching)},
             {"gpu_memory_utilization", fmt::to_string(worker.memory_utilization)},
             {"num_gpu_blocks", std::to_string(blocks)}})
      .gauge("vllm:cache_config_info", "The KV cache's settings, as labels.")
      .Set(1);
}

void Metrics::on_step(int32_t replica, int32_t tokens) {
  families_->replicas[replica].step_tokens.Observe(tokens);
}

void Metrics::on_restart(int32_t replica, protocol::FaultCause cause) {
  families_->replicas[replica].restarts[static_cast<size_t>(cause)]->Increment();
}

void Metrics::on_recovered(int32_t replica, Duration pause) {
  families_->replicas[replica].recovery_time.Observe(to_seconds(pause));
}

void Metrics::set_stats(int32_t replica, const core::ReplicaStats& stats) {
  ReplicaSeries& series = families_->replicas[replica];
  const double kv_usage = static_cast<double>(stats.blocks_in_use) / std::max(stats.blocks, 1);
  series.running.Set(stats.running);
  series.waiting.Set(stats.waiting);
  series.kv_usage.Set(kv_usage);
  series.old_kv_usage.Set(kv_usage);
  series.old_swapped.Set(stats.swapped);
  series.tiers.set(stats.tiers);
  series.serving.Set(stats.phase == core::Phase::kServing ? 1 : 0);
  series.drafts_off.Set(stats.drafts_off ? 1 : 0);
  series.degraded.Set(stats.degraded ? 1 : 0);
  series.step_limit.Set(stats.step_token_limit);
  raise_to(series.preemptions, stats.preemptions);
  raise_to(series.prefix_queries, stats.prefix_queries);
  raise_to(series.old_prefix_queries, stats.prefix_queries);
  raise_to(series.prefix_hits, stats.prefix_hits);
  raise_to(series.old_prefix_hits, stats.prefix_hits);
  raise_to(series.drafts, stats.drafts);
  raise_to(series.draft_tokens, stats.draft_tokens);
  raise_to(series.accepted_draft_tokens, stats.accepted_draft_tokens);
  raise_to(series.lost_prefix_hits, stats.lost_prefix_hits);
  raise_to(series.recomputed, stats.recomputed_tokens);
  raise_to(series.tower_runs, stats.tower_runs);
  raise_to(series.damaged_blocks, stats.damaged_blocks);
  raise_to(series.culprits, stats.culprits);
}

void Metrics::set_averages(int32_t replica, const Averages& averages) {
  ReplicaSeries& series = families_->replicas[replica];
  series.old_prompt_rate.Set(averages.prompt_tokens_per_second);
  series.old_generation_rate.Set(averages.generated_tokens_per_second);
  series.old_hit_rate.Set(averages.prefix_hit_rate);
}

Metrics::TokenTotals Metrics::token_totals(int32_t replica) const {
  const ReplicaSeries& series = families_->replicas[replica];
  const double computed = series.prompt_tokens.Value() - series.cached_tokens.Value();
  return {.computed_prompt = static_cast<uint64_t>(computed),
          .generated = static_cast<uint64_t>(series.generated.Value())};
}

void Metrics::add_totals_to(Status& status) const {
  for (const ReplicaSeries& series : families_->replicas) {
    const auto first_tokens = series.first_token.Collect().histogram;
    const auto gaps = series.token_gap.Collect().histogram;
    status.prompt_tokens += static_cast<uint64_t>(series.prompt_tokens.Value());
    status.generated_tokens += static_cast<uint64_t>(series.generated.Value());
    status.first_tokens += first_tokens.sample_count;
    status.seconds_to_first_tokens += first_tokens.sample_sum;
    status.token_gaps += gaps.sample_count;
    status.seconds_between_tokens += gaps.sample_sum;
  }
}

std::string Metrics::text() const {
  {
    const std::scoped_lock lock(families_->raising);
    raise_to(families_->dropped_log_lines, log::dropped_lines());
  }
  return with_pythons_bucket_labels(
      prometheus::TextSerializer().Serialize(families_->registry.Collect()));
}

}  // namespace relight::engine
