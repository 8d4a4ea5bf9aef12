#pragma once

// Everything that a user can set, typed and checked. docs/flags.md describes each value. A member
// is named after its flag, and is std::optional if its default depends on the device or the model.

#include <boost/json/object.hpp>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/draft_method.h"
#include "common/base/json.h"
#include "common/base/logging/log.h"
#include "common/base/sampling.h"

namespace relight::options {

inline constexpr int32_t kUnlimited = -1;

// Those who share the server as one tenant.
struct Team {
  std::string name;
  std::vector<std::string> keys;
  double share = 1;
  std::optional<int64_t> tokens_per_minute;
  std::vector<std::string> models;  // Empty is all.
};

struct HttpSettings {
  std::string host;      // Empty is every interface if there is a key, and else loopback.
  uint16_t port = 8000;  // 0 is any free one.
  std::string uds;       // A Unix socket's path, which replaces host and port.
  std::vector<std::string> api_keys;  // Those of teams too. A server refuses an empty one.
  std::vector<Team> teams;
  std::string root_path;

  std::string ssl_keyfile;
  std::string ssl_certfile;  // TLS is on if this is set.
  std::string ssl_ca_certs;
  int32_t ssl_cert_reqs = 0;  // A client's certificate: 0 not asked for, 1 optional, 2 required.
  std::string ssl_ciphers;

  std::vector<std::string> allowed_origins;
  // With braces, these two crash GCC 12 when it counts the fields.
  std::vector<std::string> allowed_methods = std::vector<std::string>(1, "*");
  std::vector<std::string> allowed_headers = std::vector<std::string>(1, "*");
  bool allow_credentials = false;

  Duration sse_keep_alive_interval{};  // 0 sends comments only during a recovery.
  Duration keep_alive_timeout = std::chrono::seconds(5);  // Between a connection's requests.
  Duration client_timeout = std::chrono::seconds(60);  // To send a request, or read any of a reply.
  int64_t max_request_bytes = int64_t{32} << 20;
  int32_t max_connections = 8192;
  bool enable_request_id_headers = false;
  bool enable_server_load_tracking = false;
  bool enable_tokenizer_info_endpoint = false;
};

// What replies hold.
struct ReplySettings {
  std::string response_role = "assistant";
  bool return_tokens_as_token_ids = false;
  bool enable_prompt_tokens_details = false;
  bool enable_force_include_usage = false;
  int32_t stream_interval = 1;  // Tokens to gather in one chunk.
  bool store_responses = false;
  int64_t responses_store_bytes = int64_t{256} << 20;
};

enum class Device : uint8_t { kAuto, kCpu, kCuda, kVulkan };
enum class Runner : uint8_t { kAuto, kGenerate, kPooling };
enum class FileFormat : uint8_t { kAuto, kTransformers, kMistral };

struct ModelSettings {
  std::string model;  // A folder or a hub name.
  std::vector<std::string> served_model_names;
  std::string revision;
  std::string tokenizer;  // Empty is the model's own.
  std::string tokenizer_revision;
  std::string download_dir;
  std::string hf_token;
  json::object hf_overrides;  // With --rope-scaling and --rope-theta merged in.
  FileFormat config_format = FileFormat::kAuto;
  FileFormat load_format = FileFormat::kAuto;
  FileFormat tokenizer_mode = FileFormat::kAuto;

  Device device = Device::kAuto;
  std::string dtype = "auto";  // Or "bfloat16", "float16" or "float32".
  // Empty; "fp8", "int8" or "int4", which a 16-bit checkpoint is quantized to; or "gptq", "awq" or
  // "compressed-tensors", which the checkpoint must already be.
  std::string quantization;
  std::optional<int32_t> max_model_len;  // kUnlimited is "auto": as much as fits in memory.
  bool allow_long_max_model_len = false;
  bool disable_sliding_window = false;
  bool enforce_eager = false;
  bool batch_invariant = false;

  Runner runner = Runner::kAuto;  // --task embed and --convert embed give kPooling.
  std::optional<Pooling> pooling;
  std::optional<bool> use_activation;
  std::optional<bool> classifies;  // What the flags expect of the checkpoint.
};

struct SamplingSettings {
  uint64_t seed = 0;                       // Of the seeds given to requests that bring none.
  std::string generation_config = "auto";  // Or "vllm", for none; or a folder.
  json::object override_generation_config;
  int32_t max_logprobs = 20;  // Or kUnlimited.
  LogprobsMode logprobs_mode = LogprobsMode::kRawLogprobs;
  bool disable_any_whitespace = false;  // In structured output.
  int32_t max_stop_strings = 64;
};

struct MemorySettings {
  std::optional<double> gpu_memory_utilization;  // In (0, 1].
  std::optional<int64_t> kv_cache_memory_bytes;  // For each rank.
  std::optional<int64_t> cpu_kv_cache_bytes;     // VLLM_CPU_KVCACHE_SPACE. On the CPU it wins.
  std::optional<int32_t> num_gpu_blocks_override;
  bool fp8_kv_cache = false;
  std::string kv_cache_dtype;  // Empty, or the 16-bit type that the model must turn out to have.
  int32_t block_size = 16;     // A multiple of 16.
  bool enable_prefix_caching = true;
  bool share_prefixes_between_keys = false;
  std::optional<int64_t> request_memory_bytes;  // In the front, for all open requests.
};

struct TierSettings {
  std::optional<int64_t> offloading_bytes;  // For each replica.
  std::optional<int64_t> swap_bytes;        // For each rank.
  std::string preemption_mode;              // Empty, "recompute" or "swap".
  std::string folder;
  std::optional<int64_t> folder_bytes;
};

struct SchedulerSettings {
  std::optional<int32_t> max_num_batched_tokens;
  std::optional<int32_t> max_num_seqs;
  int32_t long_prefill_token_threshold = 0;
  bool priority_policy = false;
  bool async_scheduling = true;  // Plan a step while the last one runs, if the back end can.

  std::optional<int32_t> max_num_queued_reqs;    // Waiting and running.
  std::optional<int64_t> max_num_queued_tokens;  // Of prompts not yet computed.
};

struct RecoverySettings {
  Duration hang_timeout = std::chrono::seconds(5);
  Duration recovery_timeout = std::chrono::seconds(60);
  Duration shutdown_timeout = std::chrono::seconds(25);
  std::string crash_report_dir;              // Empty writes none.
  std::vector<std::string> injected_faults;  // Each is KIND=N, of a known kind.
};

struct ParallelSettings {
  int32_t tensor_parallel_size = 1;
  int32_t pipeline_parallel_size = 1;
  int32_t data_parallel_size = 1;
  std::vector<int> cpus;  // VLLM_CPU_OMP_THREADS_BIND. Empty is all that may be used.

  bool use_ray = false;
  int32_t nnodes = 1;
  int32_t node_rank = 0;
  bool headless = false;  // Also set by a node rank above 0.
  std::string master_addr = "127.0.0.1";
  uint16_t master_port = 29501;
  std::string cluster_secret;  // RELIGHT_CLUSTER_SECRET. Never empty if nnodes is above 1.
};

struct SpeculationSettings {
  DraftMethod method = DraftMethod::kNone;     // If there is a draft's checkpoint, that may decide.
  int32_t num_speculative_tokens = 0;          // The same, for 0.
  std::vector<DraftsForBatch> per_batch_size;  // Empty leaves the number to the scheduler.

  int32_t prompt_lookup_min = 5;
  int32_t prompt_lookup_max = 5;

  std::string model;
  std::string revision;
  std::string quantization;
  std::optional<int32_t> max_model_len;
  bool samples = false;
};

enum class ContentFormat : uint8_t { kAuto, kString, kOpenAi };

// What a grammar holds every call to: nothing, its markup and name, or its arguments too.
enum class ToolStrictLevel : uint8_t { kAuto, kFunction, kParameter };

struct ChatSettings {
  std::string chat_template;  // The template itself: a file has been read. Empty is the model's.
  ContentFormat content_format = ContentFormat::kAuto;
  json::object default_chat_template_kwargs;
  bool trust_request_chat_template = false;

  std::optional<bool> enable_auto_tool_choice;  // Unless given: if there is a parser.
  ToolStrictLevel tool_strict_level = ToolStrictLevel::kAuto;
  bool exclude_tools_when_tool_choice_none = false;
  std::string tool_call_parser;  // As vLLM names it. Whether it exists has not been checked.
  std::string reasoning_parser;  // Likewise. Where either is empty, the model gets its own.
  std::string reasoning_start;
  std::string reasoning_end;          // Is forced when a budget is spent.
  json::object reasoning_effort_map;  // Its keys and values have not been checked.
  std::string anthropic_disabled_thinking_effort = "auto";
};

struct PictureSettings {
  bool language_model_only = false;
  int32_t limit_per_prompt = 999;
  json::object mm_processor_kwargs;  // They have not been checked.
  double mm_processor_cache_gb = 0.25;
  int64_t max_picture_bytes = int64_t{32} << 20;
  int64_t max_pixels = 178'956'970;  // 0 is no limit.

  std::vector<std::string> allowed_media_domains;
  std::string allowed_local_media_path;
  Duration fetch_timeout = std::chrono::seconds(5);
  bool follow_redirects = true;
};

struct LoraModule {
  std::string name;
  std::string path;  // A folder or a hub name.

  bool operator==(const LoraModule&) const = default;
};

struct LoraSettings {
  bool enable_lora = false;
  std::vector<LoraModule> modules;
  int32_t max_loras = 1;
  int32_t max_lora_rank = 16;
  bool allow_runtime_updating = false;
};

struct LogSettings {
  log::Level level = log::Level::kInfo;
  bool log_requests = false;  // Prompts too.
  bool log_outputs = false;
  std::optional<int32_t> max_log_len;  // Characters or tokens of a logged prompt.
  bool log_stats = true;
  Duration stats_interval = std::chrono::seconds(10);
  bool access_log = true;
  bool access_log_as_json = false;
  std::vector<std::string> access_log_excluded_paths;

  std::string otlp_traces_endpoint;  // Empty sends none.
  bool otlp_over_http = false;       // Else gRPC.
  std::string otlp_service_name = "relight";
};

struct Settings {
  HttpSettings http;
  ReplySettings reply;
  ModelSettings model;
  SamplingSettings sampling;
  MemorySettings memory;
  TierSettings tiers;
  SchedulerSettings scheduler;
  RecoverySettings recovery;
  ParallelSettings parallel;
  SpeculationSettings speculation;
  ChatSettings chat;
  PictureSettings pictures;
  LoraSettings lora;
  LogSettings logs;
};

}  // namespace relight::options
