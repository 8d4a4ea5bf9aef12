#include "commands/cli/commands.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "commands/bench/commands.h"
#include "commands/cli/collect_env.h"
#include "commands/cli/doctor.h"
#include "commands/cli/program_folder.h"
#include "commands/cli/reload.h"
#include "commands/cli/run_batch.h"
#include "commands/cli/serve.h"
#include "commands/cli/talk.h"
#include "commands/drill/command.h"
#include "commands/replay/command.h"
#include "common/base/logging/log.h"
#include "common/base/version.h"
#include "common/options/words.h"

namespace relight::cli {
namespace {

struct Command {
  std::string_view name;
  // Takes the arguments after the name, and returns the exit status.
  Result<int> (*run)(options::Arguments);
  std::string_view summary;
};

// `program` is what comes before the command's name, such as "relight".
void print_usage(std::FILE* stream, std::string_view program, std::span<const Command> commands) {
  fmt::print(stream, "Usage: {} COMMAND [FLAGS]\n\n", program);
  for (const Command& command : commands)
    fmt::print(stream, "  {:14}{}\n", command.name, command.summary);
  fmt::print(stream,
             "\n`{} COMMAND --help` lists a command's flags, and `relight --version` gives the "
             "version.\n",
             program);
}

Result<int> dispatch(std::string_view program, std::span<const Command> commands,
                     options::Arguments arguments) {
  if (arguments.empty()) {
    print_usage(stderr, program, commands);
    return 2;
  }
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") {
    print_usage(stdout, program, commands);
    return 0;
  }
  if (name == "--version" || name == "-v") {
    fmt::print("relight {}\n", version());
    return 0;
  }
  std::vector<std::string_view> names;
  for (const Command& command : commands) {
    if (command.name == name) return command.run(arguments.subspan(1));
    names.push_back(command.name);
  }
  std::string hint = options::suggestion(name, names);
  if (hint.empty()) hint = fmt::format(" `{} --help` lists them.", program);
  return configuration_error("There is no command '{}'.{}", name, hint);
}

// For a command that starts workers.
template <auto kRun>
Result<int> with_programs(options::Arguments arguments) {
  return kRun(arguments, program_folder());
}

constexpr std::array kBenchmarks = {
    Command{"serve", bench::run_serve, "Load any OpenAI-compatible server"},
    Command{"throughput", with_programs<bench::run_throughput>, "Run many prompts offline"},
    Command{"latency", with_programs<bench::run_latency>, "Time one batch"},
    Command{"roofline", bench::run_roofline, "Compare each operation with the CPU's limits"},
};

Result<int> run_bench(options::Arguments arguments) {
  return dispatch("relight bench", kBenchmarks, arguments);
}

constexpr std::array kCommands = {
    Command{"serve", run_serve, "Serve a model over HTTP"},
    Command{"reload", run_reload, "Have a running server take up changes, and drop no request"},
    Command{"run-batch", run_batch, "Answer a file of requests"},
    Command{"chat", run_chat, "Chat with a running server"},
    Command{"complete", run_complete, "Have a running server continue text"},
    Command{"drill", with_programs<drill::run_command>,
            "Kill processes under load, and show the cost"},
    Command{"replay", with_programs<replay::run_command>, "Run a crash report's steps again"},
    Command{"bench", run_bench, "Measure speed"},
    Command{"doctor", run_doctor, "Check that this machine can run Relight"},
    Command{"collect-env", run_collect_env, "Describe this machine, for a bug report"},
};

}  // namespace

int run(options::Arguments arguments) {
  const Result<int> status = dispatch("relight", kCommands, arguments);
  if (status) return *status;
  log::error("{}", status.error().message);
  return status.error().kind == ErrorKind::kConfiguration ? 2 : 1;
}

}  // namespace relight::cli
