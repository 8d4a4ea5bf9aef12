#include "commands/cli/run_batch.h"

#include <chrono>

#include "commands/batch/batch.h"
#include "commands/cli/program_folder.h"
#include "common/base/logging/log.h"
#include "common/options/bindings.h"
#include "common/options/parse.h"

namespace relight::cli {
namespace {

options::Syntax syntax(std::string& input, std::string& output) {
  using options::Shape;
  std::vector<options::Flag> flags = {
      {"--input-file -i", options::text(input, "FILE"), "The requests, one JSON object a line."},
      {"--output-file -o", options::text(output, "FILE"),
       "The results, in the same order. If it holds some already, the run resumes after them."},
      {"--output-tmp-dir", options::no_effect(Shape::kValue), "Has no effect."},
      {"--enable-metrics", options::unsupported(Shape::kSwitch, "A batch opens no port."),
       "Is not supported."}};
  return {.usage = "relight run-batch -i FILE -o FILE --model MODEL [FLAGS]",
          .summary =
              "Answers a file of requests in OpenAI's batch format. It also takes the flags "
              "of `relight serve`.",
          .groups = {{"Batch", std::move(flags)}}};
}

Result<void> check_path(std::string_view flag, const std::string& path) {
  if (path.empty()) return configuration_error("run-batch needs {}.", flag);
  if (path.starts_with("http://") || path.starts_with("https://")) {
    return configuration_error("{} must be a file or a pipe, not a URL.", flag);
  }
  return {};
}

Result<void> finish(batch::Batch& batch, const options::Settings& settings) {
  const auto engine = TRY(engine::Engine::start(settings, program_folder()));
  // Even for an output that is complete, which would otherwise pass for this model's.
  TRY(batch.check_origin(*engine));
  if (batch.is_done()) return {};
  if (const int64_t answered = batch.tally().answered; answered > 0) {
    log::info("Resuming after {} requests.", answered);
  }
  while (!TRY(engine->wait_until_ready(std::chrono::minutes(1)))) {
  }
  return batch.run(*engine);
}

}  // namespace

Result<int> run_batch(options::Arguments arguments) {
  std::string input;
  std::string output;
  const auto settings = TRY(options::parse_settings(syntax(input, output), arguments));
  if (!settings) return 0;
  TRY(check_path("--input-file", input));
  TRY(check_path("--output-file", output));

  batch::Batch batch = TRY(batch::Batch::open({.input = input, .output = output}, *settings));
  if (!batch.is_done() || batch.tally().answered > 0) TRY(finish(batch, *settings));
  const auto [answered, failed] = batch.tally();
  log::write(failed > 0 || answered == 0 ? log::Level::kWarning : log::Level::kInfo,
             fmt::format("{} holds the results of all {} requests, of which {} failed.{}", output,
                         answered, failed, failed > 0 ? R"( Each one's "error" says why.)" : ""));
  return failed > 0 && failed == answered ? 1 : 0;
}

}  // namespace relight::cli
