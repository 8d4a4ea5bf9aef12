// relight-front: turns the edge's calls into steps for one model's workers.

#include <cstdlib>

#include "common/base/logging/log.h"
#include "front/program/front.h"

int main(int /*argc*/, char** argv) {
  using namespace relight;
  const Error error = front::run(std::filesystem::path(argv[0]).parent_path());
  // Whoever started it knows when the edge has gone.
  if (error.kind != ErrorKind::kUnavailable) log::error("{}", error.message);
  return EXIT_FAILURE;
}
