#include "commands/cli/reload.h"

#include <cstdint>
#include <optional>

#include "common/options/bindings.h"
#include "edge/server/reload_socket.h"

namespace relight::cli {

Result<int> run_reload(options::Arguments arguments) {
  std::optional<int32_t> server;
  const options::Syntax syntax{
      .usage = "relight reload PID",
      .summary =
          "Has a server read its config file, keys, certificates, models and programs again, as "
          "SIGHUP does, and waits for the outcome. Open requests carry on. Exits with 1 if the "
          "reload was refused, in which case nothing has changed.",
      .groups = {
          {"Reload",
           {{"<pid> --pid", options::integer(server, 1), "The process of `relight serve`."}}}}};
  if (!TRY(options::parse_command_line(syntax, arguments))) return 0;
  if (!server) return configuration_error("Name the process of `relight serve`: {}", syntax.usage);
  fmt::print("{}\n", TRY(http::ask_for_reload(*server)));
  return 0;
}

}  // namespace relight::cli
