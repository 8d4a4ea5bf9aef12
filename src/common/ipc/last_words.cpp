#include "common/ipc/last_words.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <new>

namespace relight::ipc {
namespace {

WorkerPage* shared_page = nullptr;
std::atomic<bool>* signalled_from_outside = nullptr;
std::array<struct sigaction, NSIG> earlier_actions;

void on_fatal_signal(int signal, siginfo_t* info, void* /*context*/) {
  // A core limit of zero does not stop a dump into a pipe, and this does.
  ::prctl(PR_SET_DUMPABLE, 0);
  const bool was_sent = info->si_code <= 0;
  if (was_sent && info->si_pid != ::getpid()) {
    *signalled_from_outside = true;
    std::signal(signal, SIG_DFL);
  } else {
    ::sigaction(signal, &earlier_actions[signal], nullptr);  // A sanitizer may want it.
  }
  // A real fault repeats itself on return.
  if (was_sent) std::raise(signal);
}

[[noreturn]] void on_failed_allocation() {
  shared_page->out_of_memory = true;
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

void note_fatal_signals(std::atomic<bool>& came_from_outside) {
  signalled_from_outside = &came_from_outside;
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);

  struct sigaction action{};
  action.sa_sigaction = on_fatal_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
    ::sigaction(signal, &action, &earlier_actions.at(signal));
  }
  std::signal(SIGPIPE, SIG_IGN);
}

void prepare_for_death(WorkerPage& page) {
  shared_page = &page;
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  note_fatal_signals(page.signalled_from_outside);
  std::set_new_handler(on_failed_allocation);
}

}  // namespace relight::ipc
