// The two benchmarks that run an engine of their own, without HTTP.

#include "commands/bench/commands.h"
#include "commands/bench/report.h"
#include "commands/bench/samples.h"
#include "commands/bench/workload.h"
#include "common/base/logging/log.h"
#include "common/base/logging/progress_bar.h"
#include "common/options/bindings.h"
#include "common/options/parse.h"
#include "front/engine/engine.h"

namespace relight::bench {
namespace {

using namespace std::chrono_literals;

struct RunSettings {
  int32_t choices = 1;
  bool beam_search = false;
  bool detokenize = true;
  double temperature = 1;
  std::string output_json;
};

options::FlagGroup run_flags(RunSettings& run) {
  using namespace options;
  return {"Benchmark",
          {
              {"--n", integer(run.choices, 1), "Choices for each prompt."},
              {"--use-beam-search", toggle(run.beam_search), "Makes them beams."},
              {"--temperature", number(run.temperature, 0, 100), "0 is greedy."},
              {"--disable-detokenize", inverse_toggle(run.detokenize), "Makes no text."},
              {"--backend", unsupported(Shape::kValue, "", "vllm"),
               "Only `vllm`, which here means Relight."},
              output_json_flag(run.output_json),
          }};
}

// The whole workload waits in the engine's queue, so the bounds that protect a server are lifted.
Result<std::unique_ptr<engine::Engine>> start_engine(options::Settings settings,
                                                     const std::filesystem::path& program_folder) {
  options::SchedulerSettings& scheduler = settings.scheduler;
  scheduler.max_num_queued_reqs = scheduler.max_num_queued_reqs.value_or(INT32_MAX);
  scheduler.max_num_queued_tokens = scheduler.max_num_queued_tokens.value_or(INT64_MAX / 2);
  settings.memory.request_memory_bytes =
      settings.memory.request_memory_bytes.value_or(INT64_MAX / 2);
  std::unique_ptr<engine::Engine> engine = TRY(engine::Engine::start(settings, program_folder));
  while (!TRY(engine->wait_until_ready(1s))) {
  }
  return engine;
}

engine::Request request_for(const Task& task, const RunSettings& run) {
  return {.id = "bench",
          .streamed = false,
          .prompts = {engine::Prompt(task.tokens)},
          .sampling = {.temperature = run.temperature,
                       .top_p = 1,
                       .max_tokens = task.output_length,
                       .ignore_eos = true,
                       .n = run.choices,
                       .use_beam_search = run.beam_search},
          .detokenizing = {.enabled = run.detokenize}};
}

Result<int64_t> count_output_tokens(engine::Reply& reply) {
  int64_t tokens = 0;
  while (true) {
    for (const engine::Update& update : reply.wait(1s)) {
      if (const auto* delta = std::get_if<engine::Delta>(&update)) tokens += delta->tokens.size();
      if (const auto* error = std::get_if<Error>(&update)) return *error;
      if (std::holds_alternative<engine::Finished>(update)) return tokens;
    }
  }
}

struct Totals {
  double seconds = 0;
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 0;
};

// Submits them all at once, and waits for them all.
Result<Totals> run_batch(engine::Engine& engine, std::span<const Task> tasks,
                         const RunSettings& run, ProgressBar& bar) {
  const Time began = Time::clock::now();
  Totals totals;
  std::vector<engine::Reply> replies;
  for (const Task& task : tasks) {
    replies.push_back(engine.submit(request_for(task, run)));
    totals.prompt_tokens += std::ssize(task.tokens);
  }
  for (engine::Reply& reply : replies) {
    totals.output_tokens += TRY(count_output_tokens(reply));
    bar.advance(1);
  }
  totals.seconds = to_seconds(Time::clock::now() - began);
  return totals;
}

Report report_throughput(int64_t requests, const Totals& totals) {
  const int64_t tokens = totals.prompt_tokens + totals.output_tokens;
  Report report;
  report.heading("Throughput benchmark");
  report.count("Requests", "num_requests", requests);
  report.count("Prompt tokens", "total_prompt_tokens", totals.prompt_tokens);
  report.count("Output tokens", "total_output_tokens", totals.output_tokens);
  report.count("Total tokens", "total_num_tokens", tokens);
  report.figure("Elapsed time (s)", "elapsed_time", totals.seconds);
  report.figure("Requests/s", "requests_per_second", requests / totals.seconds);
  report.figure("Total tokens/s", "tokens_per_second", tokens / totals.seconds);
  report.figure("Output tokens/s", "output_tokens_per_second",
                totals.output_tokens / totals.seconds);
  return report;
}

// vLLM's JSON has seconds, which are too coarse for a table.
Report report_latency(const std::vector<double>& seconds) {
  const Samples samples(seconds);
  Report report;
  report.heading("Latency benchmark");
  report.figure("Mean latency (ms)", "avg_latency_ms", samples.mean() * 1000);
  json::object percentiles;
  for (const int percent : {10, 25, 50, 75, 90, 99}) {
    report.figure(fmt::format("P{} latency (ms)", percent), fmt::format("p{}_latency_ms", percent),
                  samples.percentile(percent) * 1000);
    percentiles[std::to_string(percent)] = samples.percentile(percent);
  }
  report.fields["avg_latency"] = samples.mean();
  report.fields["latencies"] = json::array(seconds.begin(), seconds.end());
  report.fields["percentiles"] = std::move(percentiles);
  return report;
}

}  // namespace

Result<int> run_throughput(options::Arguments arguments,
                           const std::filesystem::path& program_folder) {
  WorkloadSettings workload;
  RunSettings run;
  const auto settings = TRY(options::parse_settings(
      {.usage = "relight bench throughput MODEL [FLAGS]",
       .summary = "Gives an engine all its prompts at once, and reports tokens a second.",
       .groups = {run_flags(run), workload_flags(workload)}},
      arguments));
  if (!settings) return 0;
  workload.seed = settings->sampling.seed;

  const auto engine = TRY(start_engine(*settings, program_folder));
  const std::vector<Task> tasks = TRY(make_workload(workload, engine->tokenizer()));
  Totals totals;
  {
    ProgressBar bar("Requests", std::ssize(tasks), ProgressBar::Unit::kItems);
    totals = TRY(run_batch(*engine, tasks, run, bar));
  }
  TRY(publish(report_throughput(std::ssize(tasks), totals), run.output_json));
  return 0;
}

Result<int> run_latency(options::Arguments arguments, const std::filesystem::path& program_folder) {
  int32_t input_length = 32;
  int32_t output_length = 128;
  int32_t batch_size = 8;
  int32_t warmups = 10;
  int32_t iterations = 30;
  RunSettings run;
  using options::integer;
  const options::FlagGroup batch_flags = {
      "Batch",
      {{"--input-len", integer(input_length, 1, 1 << 24), "Tokens in each prompt."},
       {"--output-len", integer(output_length, 1, 1 << 24), "Tokens to generate for each."},
       {"--batch-size", integer(batch_size, 1, 1 << 14), "Prompts in the batch."},
       {"--num-iters-warmup", integer(warmups, 0, 1 << 15), "Batches that are not counted."},
       {"--num-iters", integer(iterations, 1, 1 << 15), "Batches that are timed."}}};
  const auto settings = TRY(options::parse_settings(
      {.usage = "relight bench latency MODEL [FLAGS]",
       .summary = "Times one batch from start to end, again and again. Each has new prompts.",
       .groups = {batch_flags, run_flags(run)}},
      arguments));
  if (!settings) return 0;

  const auto engine = TRY(start_engine(*settings, program_folder));
  const std::vector<Task> tasks = TRY(make_workload({.prompts = batch_size * (warmups + iterations),
                                                     .seed = settings->sampling.seed,
                                                     .input_length = input_length,
                                                     .output_length = output_length},
                                                    engine->tokenizer()));
  std::vector<double> seconds;
  {
    ProgressBar bar("Requests", std::ssize(tasks), ProgressBar::Unit::kItems);
    for (std::span rest(tasks); !rest.empty(); rest = rest.subspan(batch_size)) {
      seconds.push_back(TRY(run_batch(*engine, rest.first(batch_size), run, bar)).seconds);
    }
  }
  seconds.erase(seconds.begin(), seconds.begin() + warmups);
  TRY(publish(report_latency(seconds), run.output_json));
  return 0;
}

}  // namespace relight::bench
