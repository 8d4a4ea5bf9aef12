#include <fmt/chrono.h>

#include <cmath>
#include <fstream>
#include <thread>

#include "commands/bench/commands.h"
#include "commands/bench/serve_settings.h"
#include "common/base/files/file.h"
#include "common/base/logging/log.h"
#include "common/base/logging/progress_bar.h"
#include "common/base/machine.h"
#include "common/client/openai.h"
#include "front/hub/hub.h"
#include "front/text/chat_template.h"

namespace relight::bench {
namespace {

using namespace std::chrono_literals;

constexpr Duration kRetryPause = 250ms;
constexpr Duration kListingPatience = 30s;
constexpr size_t kMostErrorsShown = 5;

json::array as_messages(std::string_view prompt) {
  return {json::object{{"role", "user"}, {"content", prompt}}};
}

client::Endpoint endpoint_of(const ServeSettings& settings) {
  const bool is_ipv6 = settings.host.find(':') != std::string::npos;
  const std::string host = is_ipv6 ? "[" + settings.host + "]" : settings.host;
  client::Endpoint endpoint{.url = settings.base_url.empty()
                                       ? fmt::format("http://{}:{}", host, settings.port)
                                       : settings.base_url,
                            .api_key = settings.api_key};
  for (const auto& [name, value] : settings.headers) {
    endpoint.headers.push_back(fmt::format("{}: {}", name, value));
  }
  return endpoint;
}

// Each different error once, with how often it came.
void log_errors(std::span<const Exchange> exchanges) {
  std::map<std::string_view, int64_t> counts;
  for (const Exchange& exchange : exchanges) {
    if (!exchange.error.empty()) ++counts[exchange.error];
  }
  size_t shown = 0;
  for (const auto& [error, count] : counts) {
    if (shown++ == kMostErrorsShown) break;
    log::error("{} of {} requests failed. {}", count, exchanges.size(), error);
  }
}

Result<void> append_line(const std::filesystem::path& file, const std::string& line) {
  std::ofstream out(file, std::ios::app);
  if (!(out << line << std::flush)) return errno_error("write " + file.string());
  return {};
}

class ServeBenchmark {
 public:
  explicit ServeBenchmark(ServeSettings settings)
      : settings_(std::move(settings)), endpoint_(endpoint_of(settings_)) {
    if (settings_.endpoint.empty()) {
      settings_.endpoint = settings_.uses_chat() ? "/v1/chat/completions" : "/v1/completions";
    }
  }

  Result<int> run() {
    TRY(await_server());
    const std::filesystem::path result_file = TRY(choose_result_file());
    const std::filesystem::path folder = TRY(fetch_tokenizer());
    const text::Tokenizer tokenizer = TRY(text::Tokenizer::load(folder));
    std::vector<Task> tasks = TRY(make_workload(settings_.workload, tokenizer));
    TRY(apply_chat_template(tasks, folder, tokenizer));

    warm_up(tasks.front());
    std::vector<Exchange> exchanges = send(tasks);
    TRY(count_unreported_tokens(exchanges, tasks, tokenizer));
    log_errors(exchanges);

    Report report = describe_run();
    report_load(exchanges, settings_.report, report);
    TRY(publish(report, settings_.output_json));
    if (!result_file.empty()) {
      const std::string line = to_json(report.fields) + "\n";
      TRY(settings_.append_result ? append_line(result_file, line)
                                  : replace_file(result_file, line));
    }
    return report.fields.at("completed") == 0 ? 1 : 0;
  }

 private:
  Result<void> await_server() {
    const Time deadline = Time::clock::now() + settings_.ready_timeout;
    while (true) {
      Result<void> ready = name_model();
      if (ready && settings_.ready_timeout > Duration::zero()) ready = try_one_token();
      if (ready || Time::clock::now() >= deadline) return ready;
      std::this_thread::sleep_for(kRetryPause);
    }
  }

  Result<void> name_model() {
    if (settings_.model.empty()) {
      client::Request request = endpoint_.get("/v1/models");
      request.timeout = kListingPatience;
      const json::value list = TRY(client::json_reply(client_.send(std::move(request))));
      const std::string_view id = client::text_at(list, "/data/0/id");
      const std::string_view root = client::text_at(list, "/data/0/root");
      if (id.empty()) return configuration_error("{} lists no model: use --model.", endpoint_.url);
      if (settings_.served_model_name.empty()) settings_.served_model_name = id;
      settings_.model = root.empty() ? id : root;
    }
    if (settings_.served_model_name.empty()) settings_.served_model_name = settings_.model;
    if (settings_.tokenizer.empty()) settings_.tokenizer = settings_.model;
    return {};
  }

  Result<void> try_one_token() {
    client::Request request = request_for({.prompt = "Hello", .output_length = 1});
    request.timeout = settings_.ready_timeout;
    const Exchange exchange =
        run_load(client_, {Duration()}, {}, [&](size_t) { return request; }, [] {}).front();
    if (exchange.error.empty()) return {};
    return make_error(ErrorKind::kUnavailable, "The server is not ready. {}", exchange.error);
  }

  Result<std::filesystem::path> fetch_tokenizer() const {
    Result<std::filesystem::path> folder =
        hub::fetch({.name = settings_.tokenizer}, hub::Contents::kTokenizer);
    if (folder) return folder;
    return configuration_error("Name the model's tokenizer with --tokenizer. {}",
                               folder.error().message);
  }

  Result<void> apply_chat_template(std::vector<Task>& tasks, const std::filesystem::path& folder,
                                   const text::Tokenizer& tokenizer) const {
    if (settings_.workload.chosen_dataset() != Dataset::kCustom || settings_.uses_chat() ||
        !settings_.apply_chat_template) {
      return {};
    }
    const text::ChatTemplate chat = TRY(text::ChatTemplate::load(folder, tokenizer, {}));
    if (chat.source().empty()) {
      return configuration_error("{} has no chat template: add --skip-chat-template.",
                                 settings_.tokenizer);
    }
    for (Task& task : tasks) {
      task.prompt = TRY(chat.render({.messages = as_messages(task.prompt)}));
      task.tokens = TRY(tokenizer.encode(task.prompt, true));
    }
    return {};
  }

  client::Request request_for(const Task& task) const {
    json::object body = settings_.sampling;
    body["model"] = settings_.served_model_name;
    if (settings_.uses_chat()) {
      body["messages"] = as_messages(task.prompt);
      body["max_completion_tokens"] = task.output_length;
      if (body.contains("logprobs")) body["top_logprobs"] = std::exchange(body["logprobs"], true);
    } else {
      body["prompt"] = task.prompt;
      body["max_tokens"] = task.output_length;
    }
    body["stream"] = true;
    body["stream_options"] = json::object{{"include_usage", true}};
    if (settings_.ignore_eos.value_or(settings_.workload.chosen_dataset() == Dataset::kRandom)) {
      body["ignore_eos"] = true;
    }
    for (const auto& [name, value] : settings_.extra_body) body[name] = value;
    return endpoint_.post(settings_.endpoint, body);
  }

  // With a prompt of its own, or it would leave a measured one in the server's prefix cache.
  void warm_up(Task task) {
    task.prompt.replace(0, task.prompt.find(' ', 1), "Warm");
    run_load(
        client_, std::vector<Duration>(settings_.warmups), settings_.pace.max_concurrency,
        [&](size_t) { return request_for(task); }, [] {});
  }

  std::vector<Exchange> send(const std::vector<Task>& tasks) {
    std::optional<ProgressBar> bar;
    if (settings_.show_progress) bar.emplace("Requests", tasks.size(), ProgressBar::Unit::kItems);
    return run_load(
        client_, arrival_times(tasks.size(), settings_.pace, settings_.workload.seed),
        settings_.pace.max_concurrency, [&](size_t i) { return request_for(tasks[i]); },
        [&] {
          if (bar) bar->advance(1);
        });
  }

  static Result<void> count_unreported_tokens(std::vector<Exchange>& exchanges,
                                              const std::vector<Task>& tasks,
                                              const text::Tokenizer& tokenizer) {
    for (size_t i = 0; i < tasks.size(); ++i) {
      Exchange& exchange = exchanges[i];
      if (!exchange.prompt_tokens) exchange.prompt_tokens = tasks[i].tokens.size();
      if (!exchange.output_tokens) {
        exchange.output_tokens = TRY(tokenizer.encode(exchange.text, false)).size();
      }
    }
    return {};
  }

  Report describe_run() const {
    const Pace& pace = settings_.pace;
    const auto finite_or_text = [](double value) {
      return std::isinf(value) ? json::value("inf") : json::value(value);
    };
    Report report{.fields = {{"date", date_},
                             {"backend", settings_.backend},
                             {"label", settings_.label},
                             {"model_id", settings_.model},
                             {"tokenizer_id", settings_.tokenizer},
                             {"num_prompts", settings_.workload.prompts},
                             {"request_rate", finite_or_text(pace.requests_per_second)},
                             {"burstiness", finite_or_text(pace.burstiness)},
                             {"max_concurrency", nullptr}}};
    if (pace.max_concurrency) report.fields["max_concurrency"] = *pace.max_concurrency;
    for (const auto& [key, value] : settings_.metadata) report.fields[key] = value;
    return report;
  }

  // Empty if none is wanted.
  Result<std::filesystem::path> choose_result_file() const {
    if (!settings_.save_result && !settings_.append_result) return std::filesystem::path();
    const Pace& pace = settings_.pace;
    std::string name = settings_.result_filename;
    if (name.empty()) {
      name = fmt::format(
          "{}-{:#}qps{}-{}-{}.json", settings_.label.empty() ? settings_.backend : settings_.label,
          pace.requests_per_second,
          pace.max_concurrency ? fmt::format("-concurrency{}", *pace.max_concurrency) : "",
          std::filesystem::path(settings_.model).filename().string(), date_);
    }
    std::error_code reported_below;
    std::filesystem::create_directories(settings_.result_dir, reported_below);
    std::filesystem::path file = std::filesystem::path(settings_.result_dir) / name;
    TRY(check_writable(file));
    return file;
  }

  ServeSettings settings_;
  const client::Endpoint endpoint_;
  client::Client client_;
  const std::string date_ = fmt::format("{:%Y%m%d-%H%M%S}", fmt::localtime(std::time(nullptr)));
};

}  // namespace

Result<int> run_serve(options::Arguments arguments) {
  ServeSettings settings;
  if (!TRY(options::parse_command_line(serve_syntax(settings), arguments))) return 0;
  raise_descriptor_limit();
  return ServeBenchmark(std::move(settings)).run();
}

}  // namespace relight::bench
