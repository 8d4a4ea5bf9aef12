#include <string>
#include <vector>

#include "commands/cli/commands.h"

int main(int argc, char** argv) {
  return relight::cli::run(std::vector<std::string>(argv + 1, argv + argc));
}
