#include "commands/drill/command.h"

#include <algorithm>
#include <future>

#include "commands/drill/drill.h"
#include "common/options/bindings.h"
#include "common/options/parse.h"
#include "edge/server/server.h"
#include "front/program/plan.h"

namespace relight::drill {
namespace {

constexpr int32_t kTokensEach = 128;

options::Syntax drill_syntax(Load& load) {
  return {.usage = "relight drill MODEL [FLAGS]",
          .summary =
              "Starts a server of its own, runs a load calmly, and runs it again while it kills "
              "and freezes that server's workers and its front. Exits with 1 if a request is lost "
              "or, where the same bits are promised, "
              "a token changes.\n\n"
              "It takes the flags of `relight serve`. Those for HTTP and access logs do not "
              "apply: it listens on a free loopback port, so it can run beside a real server. Of "
              "several models it strikes the first.",
          .groups = {{"Drill",
                      {{"--streams", options::integer(load.streams, 1, 1024),
                        "How many requests run at once."}}}}};
}

void print_rounds(const std::string& model, const Load& load, const std::vector<Round>& rounds) {
  constexpr std::string_view kLine = "{:<26}{:>12}{:>15}{:>16}{:>15}\n";
  fmt::print("{}: {} streams of {} tokens in each round\n\n", model, load.streams,
             load.tokens_each);
  fmt::print(kLine, "Fault", "Streams open", "Requests lost", "Tokens changed", "Longest pause");
  for (const Round& round : rounds) {
    fmt::print(kLine, round.name, round.streams_open, round.requests_lost, round.tokens_changed,
               fmt::format("{:.0f} ms", 1000 * to_seconds(round.longest_pause)));
  }
}

struct Verdict {
  bool passed = false;
  std::string_view sentence;
};

Verdict judge(const std::vector<Round>& rounds, bool promises_same_bits) {
  if (std::ranges::any_of(rounds, &Round::requests_lost)) return {false, "Requests were lost."};
  if (std::ranges::none_of(rounds, &Round::tokens_changed)) {
    return {true, "No request was lost, and no token or logprob changed."};
  }
  if (promises_same_bits) return {false, "No request was lost, but tokens changed."};
  return {true,
          "No request was lost. On CUDA the batch changes the last bits of the logits, and a "
          "fault\nchanges the batch, so logprobs and later tokens may differ: see docs/cuda.md."};
}

Result<int> drill_server(Load load) {
  const json::object model = TRY(await_service(load.url));
  if (!model.at("generates").as_bool())
    return configuration_error("The drill needs a model that generates text.");
  load.tokens_each = std::min(kTokensEach, model.at("max_model_len").to_number<int32_t>() / 2);

  const std::vector<Round> rounds = TRY(run_drill(load));
  print_rounds(model.at("model").as_string().c_str(), load, rounds);
  const Verdict verdict = judge(rounds, model.at("batch_invariant").as_bool());
  fmt::print("\n{}\n", verdict.sentence);
  return verdict.passed ? 0 : 1;
}

}  // namespace

Result<int> run_command(options::Arguments arguments, const std::filesystem::path& program_folder) {
  Load load{.streams = 16};
  auto models = TRY(options::parse_served_models(drill_syntax(load), arguments));
  if (models.empty()) return 0;
  for (options::Settings& settings : models) {
    settings.http = {.host = "127.0.0.1", .port = 0};
    settings.logs.access_log = settings.logs.log_stats = false;
  }

  calls::Plan plan = TRY(front::make_plan(models, program_folder));
  auto server =
      TRY(http::Server::listen({.plan = std::move(plan), .program = program_folder / "relight"}));
  load.url = server->url();
  std::future<Result<void>> serving = std::async(std::launch::async, [&] { return server->run(); });
  Result<int> status = drill_server(load);
  server->drain();
  TRY(serving.get());
  return status;
}

}  // namespace relight::drill
