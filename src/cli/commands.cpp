#include "cli/commands.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/log.h"
#include "base/version.h"
#include "cli/collect_env.h"
#include "cli/doctor.h"
#include "cli/program_folder.h"
#include "cli/run_batch.h"
#include "cli/serve.h"
#include "cli/talk.h"
#include "drill/command.h"
#include "options/words.h"
#include "replay/command.h"

namespace relight::cli {
namespace {

struct Command {
  std::string_view name;
  // Takes the arguments after the name, and returns the exit status.
  Result<int> (*run)(options::Arguments);
  std::string_view summary;
};

// For a command that starts workers.
template <auto kRun>
Result<int> with_programs(options::Arguments arguments) {
  return kRun(arguments, program_folder());
}

constexpr std::array kCommands = {
    Command{"serve", run_serve, "Serve a model over HTTP"},
    Command{"run-batch", run_batch, "Answer a file of requests"},
    Command{"chat", run_chat, "Chat with a running server"},
    Command{"complete", run_complete, "Have a running server continue text"},
    Command{"drill", with_programs<drill::run_command>,
            "Kill workers under load, and show the cost"},
    Command{"replay", with_programs<replay::run_command>, "Run a crash report's steps again"},
    Command{"doctor", run_doctor, "Check that this machine can run Relight"},
    Command{"collect-env", run_collect_env, "Describe this machine, for a bug report"},
};

void print_usage(std::FILE* stream) {
  fmt::print(stream, "Usage: relight COMMAND [FLAGS]\n\n");
  for (const Command& command : kCommands)
    fmt::print(stream, "  {:14}{}\n", command.name, command.summary);
  fmt::print(stream,
             "\n`relight COMMAND --help` lists a command's flags, and `relight --version` gives "
             "the version.\n");
}

Result<int> dispatch(options::Arguments arguments) {
  if (arguments.empty()) {
    print_usage(stderr);
    return 2;
  }
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") {
    print_usage(stdout);
    return 0;
  }
  if (name == "--version" || name == "-v") {
    fmt::print("relight {}\n", version());
    return 0;
  }
  std::vector<std::string_view> names;
  for (const Command& command : kCommands) {
    if (command.name == name) return command.run(arguments.subspan(1));
    names.push_back(command.name);
  }
  const std::string guess = options::suggestion(name, names);
  return configuration_error("There is no command '{}'.{}", name,
                             guess.empty() ? " `relight --help` lists them." : guess);
}

}  // namespace

int run(options::Arguments arguments) {
  const Result<int> status = dispatch(arguments);
  if (status) return *status;
  log::error("{}", status.error().message);
  return status.error().kind == ErrorKind::kConfiguration ? 2 : 1;
}

}  // namespace relight::cli
