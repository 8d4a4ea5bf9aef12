#include "front/text/grammars/trial.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>

#include "common/base/clock.h"
#include "common/base/files/file.h"
#include "common/base/numeric.h"
#include "common/base/unique_fd.h"

namespace relight::text {
namespace {

// On a busy machine, a second of work takes several.
constexpr int kWallTimePerProcessorTime = 10;
constexpr int kMillisecondsBetweenLooks = 50;

// What RLIMIT_DATA counts.
Result<size_t> private_bytes() {
  constexpr std::string_view kField = "VmData:";
  const std::string status = TRY(read_file("/proc/self/status"));
  const size_t at = status.find(kField);
  if (at == std::string::npos) return make_error(ErrorKind::kSystem, "/proc gives no VmData.");
  return 1024 * std::strtoull(&status[at + kField.size()], nullptr, 10);
}

size_t allocated_bytes() {
  const struct mallinfo2 heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

void limit(int resource, rlim_t value) {
  const rlimit both{value, value};
  ::setrlimit(resource, &both);  // It fails only where the limit is lower already.
}

// So that what fits the stack in a trial fits it with room to spare afterwards.
[[gnu::noinline]] void run_deeper(FunctionRef<void()> work) {
  std::array<volatile char, size_t{256} * 1024> margin;
  margin[0] = 0;
  work();
  margin[1] = 0;
}

// An exception, as when memory runs out, must end the child and not return it to the front's code.
[[noreturn]] void be_child(const TrialLimits& limits, int pipe, FunctionRef<void()> work) noexcept {
  // It must keep no client's or worker's socket open, and leave no core, which would hold prompts.
  ::dup2(pipe, STDIN_FILENO);
  ::closefrom(STDIN_FILENO + 1);
  const Result<size_t> used = private_bytes();
  ::prctl(PR_SET_DUMPABLE, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int fatal : {SIGABRT, SIGSEGV, SIGBUS}) std::signal(fatal, SIG_DFL);
  limit(RLIMIT_CPU, limits.processor_time.count());
  if (used) limit(RLIMIT_DATA, *used + limits.memory_bytes);

  const size_t before = allocated_bytes();
  run_deeper(work);
  const size_t kept = std::max(allocated_bytes(), before) - before;
  ::_exit(::write(STDIN_FILENO, &kept, sizeof kept) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

// A trial only computes. If it sleeps, it waits for a lock that another thread held at the fork,
// and that nobody in the child will ever release.
bool is_asleep(pid_t child) {
  const Result<std::string> status = read_file(fmt::format("/proc/{}/status", child));
  return status && status->find("\nState:\tS") != std::string::npos;
}

// Nothing, if the child got stuck or the deadline passed.
std::optional<Result<size_t>> attempt(const TrialLimits& limits, FunctionRef<void()> work,
                                      Time deadline) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return errno_error("start compiling a constraint");
  const UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  const pid_t child = ::fork();
  if (child < 0) return errno_error("start compiling a constraint");
  if (child == 0) be_child(limits, writer.get(), work);
  writer.reset();

  pollfd event{.fd = reader.get(), .events = POLLIN};
  bool has_ended = false;
  do {
    has_ended = ::poll(&event, 1, kMillisecondsBetweenLooks) > 0;
  } while (!has_ended && !is_asleep(child) && std::chrono::steady_clock::now() < deadline);
  if (!has_ended) ::kill(child, SIGKILL);
  TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
  if (!has_ended) return std::nullopt;

  size_t kept = 0;
  if (::read(reader.get(), &kept, sizeof kept) == sizeof kept) return kept;
  return invalid_request("", "it is too complex to compile in {} s and {} MiB",
                         limits.processor_time.count(), limits.memory_bytes / kMiB);
}

}  // namespace

Result<size_t> run_trial(const TrialLimits& limits, FunctionRef<void()> work) {
  const Time deadline =
      std::chrono::steady_clock::now() + kWallTimePerProcessorTime * limits.processor_time;
  while (std::chrono::steady_clock::now() < deadline) {
    if (const auto outcome = attempt(limits, work, deadline)) return *outcome;
  }
  return make_error(ErrorKind::kOverloaded, "The server is too busy to compile a constraint.");
}

}  // namespace relight::text
