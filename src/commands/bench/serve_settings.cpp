#include "commands/bench/serve_settings.h"

#include "common/options/bindings.h"
#include "common/options/words.h"

namespace relight::bench {
namespace {

using namespace options;
using options::text;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A list whose items are separated by spaces or by commas, and which replaces its default.
template <typename Items>
Binding list(Items& target, std::string_view placeholder, std::string_view default_text,
             Result<typename Items::value_type> (*read)(const Given&)) {
  return {Shape::kList, std::string(placeholder), std::string(default_text),
          [&target, read](const Given& given) -> Result<void> {
            target.clear();
            for (const std::string& word : TRY(to_texts(given))) {
              for (const std::string_view item : split(word, ',')) {
                target.insert(target.end(), TRY(read({given.name, json::string(item)})));
              }
            }
            return {};
          }};
}

Result<Latency> read_latency(const Given& given) {
  return static_cast<Latency>(TRY(to_choice(given, {kLatencyNames.begin(), kLatencyNames.end()})));
}

Result<double> read_percent(const Given& given) { return to_number(given, 0, 100); }

Result<std::pair<const Latency, double>> read_limit(const Given& given) {
  const std::string word = TRY(to_text(given));
  const std::vector<std::string_view> parts = split(word, ':');
  if (parts.size() != 2) return wrong_value(given, "a metric and milliseconds, as in ttft:500");
  return std::pair(TRY(read_latency({given.name, json::string(parts[0])})),
                   TRY(to_number({given.name, json::string(parts[1])}, 0, kInfinity)));
}

Binding keys_and_values(KeysAndValues& target) {
  return {Shape::kList, "KEY=VALUE", "", [&target](const Given& given) -> Result<void> {
            for (const std::string& word : TRY(to_texts(given))) {
              const size_t equals = word.find('=');
              if (equals == 0 || equals == std::string::npos) {
                return wrong_value({given.name, json::string(word)}, "KEY=VALUE");
              }
              target.emplace_back(word.substr(0, equals), word.substr(equals + 1));
            }
            return {};
          }};
}

// The server judges its range.
Binding body_field(json::object& body, std::string_view name, bool whole = false) {
  return {Shape::kValue, whole ? "N" : "X", "",
          [&body, name, whole](const Given& given) -> Result<void> {
            body[name] = whole ? json::value(TRY(to_integer(given, -1, INT32_MAX)))
                               : json::value(TRY(to_number(given, -1e6, 1e6)));
            return {};
          }};
}

FlagGroup server_flags(ServeSettings& s) {
  return {
      "Server",
      {
          {"--backend", one_of(s.backend, {"openai", "openai-chat", "vllm"}),
           "`openai-chat` sends chats, and the others send completions."},
          {"--base-url", text(s.base_url, "URL"), "Replaces `--host` and `--port`."},
          {"--host", text(s.host, "HOST"), "The server's name or address."},
          {"--port", integer(s.port, 1), "Its port."},
          {"--endpoint", text(s.endpoint, "PATH"),
           "By default `/v1/completions`, or `/v1/chat/completions` for chats."},
          {"--api-key $OPENAI_API_KEY", text(s.api_key, "KEY"), "The server's key, if it has one."},
          {"--header", keys_and_values(s.headers), "More headers for each request."},
          {"--ready-check-timeout-sec", seconds(s.ready_timeout),
           "Waits this long for the server to answer a request of one token."},
          {"--model", text(s.model, "NAME"), "By default, the first that the server lists."},
          {"--served-model-name", text(s.served_model_name, "NAME"),
           "What requests call the model, if that is not `--model`."},
          {"--tokenizer", text(s.tokenizer, "NAME"),
           "A folder or a hub name. By default, the model's."},
      }};
}

FlagGroup request_flags(ServeSettings& s) {
  return {
      "Requests",
      {
          {"--request-rate", number(s.pace.requests_per_second, 1e-3, kInfinity),
           "Requests a second. With `inf`, all are due at once."},
          {"--burstiness", number(s.pace.burstiness, 1e-3, kInfinity),
           "1 is a Poisson process. Less is burstier, and `inf` is evenly spaced."},
          {"--max-concurrency", integer(s.pace.max_concurrency, 1),
           "The most requests open at once. One that is held back is timed from its sending."},
          {"--num-warmups", integer(s.warmups, 0, 1'000'000),
           "Requests to send first, which are not counted."},
          {"--seed", integer(s.workload.seed, 0), "Of the prompts and their times."},
          {"--ignore-eos", toggle(s.ignore_eos),
           "Generates every token that is asked for. On by default for `random`."},
          {"--skip-chat-template --custom-skip-chat-template",
           inverse_toggle(s.apply_chat_template),
           "Sends the prompts of `custom` to a completion endpoint as they are."},
          {"--temperature", body_field(s.sampling, "temperature"),
           "This and the next seven are sent only if given."},
          {"--top-p", body_field(s.sampling, "top_p"), "As in the API."},
          {"--top-k", body_field(s.sampling, "top_k", true), "As in the API."},
          {"--min-p", body_field(s.sampling, "min_p"), "As in the API."},
          {"--frequency-penalty", body_field(s.sampling, "frequency_penalty"), "As in the API."},
          {"--presence-penalty", body_field(s.sampling, "presence_penalty"), "As in the API."},
          {"--repetition-penalty", body_field(s.sampling, "repetition_penalty"), "As in the API."},
          {"--logprobs", body_field(s.sampling, "logprobs", true), "As in a completion."},
          {"--extra-body", object(s.extra_body), "Merged over each request."},
      }};
}

FlagGroup result_flags(ServeSettings& s) {
  return {"Results",
          {
              {"--percentile-metrics",
               list(s.report.latencies, "METRIC", "ttft,tpot,itl", read_latency),
               "Any of `ttft`, `tpot`, `itl` and `e2el`."},
              {"--metric-percentiles", list(s.report.percentiles, "X", "99", read_percent),
               "The percentiles to show."},
              {"--goodput", list(s.report.goodput_limits, "METRIC:MS", "", read_limit),
               "Also counts the requests that stay within all these limits."},
              output_json_flag(s.output_json),
              {"--save-result", toggle(s.save_result), "Writes the JSON to a file."},
              {"--append-result", toggle(s.append_result), "Adds it to that file as another line."},
              {"--save-detailed", toggle(s.report.detailed),
               "The JSON has each request's lengths, times, text and error."},
              {"--result-dir", text(s.result_dir, "FOLDER"), "Where the file goes."},
              {"--result-filename", text(s.result_filename, "NAME"),
               "By default, made of the label, rate, model and time."},
              {"--label", text(s.label), "Names the run. By default, the backend."},
              {"--metadata", keys_and_values(s.metadata), "Copied into the JSON."},
              {"--disable-tqdm", inverse_toggle(s.show_progress), "Shows no progress."},
          }};
}

FlagGroup vllm_only_flags() {
  FlagGroup group{"vLLM's other flags", {}, true};
  group.flags.push_back({"--trust-remote-code", no_effect(Shape::kSwitch), ""});
  group.flags.push_back({"--tokenizer-mode", unsupported(Shape::kValue, "", "auto"), ""});
  for (const std::string_view name : {"--profile", "--use-beam-search", "--no-oversample"}) {
    group.flags.push_back({name, unsupported(Shape::kSwitch), ""});
  }
  for (const std::string_view name :
       {"--ramp-up-strategy", "--ramp-up-start-rps", "--ramp-up-end-rps", "--lora-modules",
        "--request-id-prefix"}) {
    group.flags.push_back({name, unsupported(Shape::kList), ""});
  }
  return group;
}

}  // namespace

Syntax serve_syntax(ServeSettings& settings) {
  return {.usage = "relight bench serve [FLAGS]",
          .summary =
              "Sends a load of streamed requests to any OpenAI-compatible server, and reports "
              "throughput and latency. Flags and figures have vLLM's names.",
          .groups = {server_flags(settings), workload_flags(settings.workload),
                     request_flags(settings), result_flags(settings), vllm_only_flags()}};
}

}  // namespace relight::bench
