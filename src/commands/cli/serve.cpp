#include "commands/cli/serve.h"

#include <csignal>

#include "commands/cli/program_folder.h"
#include "common/base/logging/log.h"
#include "common/base/version.h"
#include "common/options/files/file_formats.h"
#include "common/options/parse.h"
#include "edge/server/server.h"
#include "front/hub/hub.h"
#include "front/program/plan.h"
#include "keeper/headless.h"

namespace relight::cli {
namespace {

Result<void> lend_host(const options::Settings& settings) {
  const options::ModelSettings& model = settings.model;
  const options::ParallelSettings& parallel = settings.parallel;
  const std::filesystem::path folder = TRY(hub::fetch({.name = model.model,
                                                       .revision = model.revision,
                                                       .download_dir = model.download_dir,
                                                       .token = model.hf_token,
                                                       .hidden = options::hidden_files(model)},
                                                      hub::Contents::kModel));
  return ipc::run_headless({.program_folder = program_folder(),
                            .master_address = parallel.master_addr,
                            .master_port = parallel.master_port,
                            .secret = parallel.cluster_secret,
                            .node_rank = parallel.node_rank,
                            .cpus = parallel.cpus,
                            .model_folder = folder});
}

Result<void> serve(const std::vector<options::Settings>& models, options::Arguments arguments) {
  calls::Plan plan = TRY(front::make_plan(models, program_folder()));
  const auto server = TRY(http::Server::listen(
      {std::move(plan), {arguments.begin(), arguments.end()}, program_as_started()}));
  return server->run();
}

}  // namespace

Result<int> run_serve(options::Arguments arguments) {
  const auto models = TRY(options::parse_served_models(options::serve_command(), arguments));
  if (models.empty()) return 0;
  // A log that nobody reads any more must not end the server.
  std::signal(SIGPIPE, SIG_IGN);
  for (const options::Settings& settings : models) {
    log::info("Relight {} is starting with {}.", version(), settings.model.model);
  }
  TRY(models.front().parallel.headless ? lend_host(models.front()) : serve(models, arguments));
  return 0;
}

}  // namespace relight::cli
