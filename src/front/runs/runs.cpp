#include "front/runs/runs.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string>
#include <utility>

#include "front/intake/cost.h"

namespace relight::engine {

void refuse(Job job, const Error& error) {
  job.ticket.reset();
  job.mailbox->put(error);
}

Runs::Runs(const Workshop& workshop, EventLoop& loop, const RequestLog& log, Tracer* tracer,
           const std::vector<std::string>& injected_faults)
    : workshop_(workshop), loop_(loop), log_(log), tracer_(tracer) {
  for (const std::string& spelling : injected_faults) {
    const Result<protocol::InjectedFault> fault = protocol::parse_injected_fault(spelling);
    if (fault && fault->kind >= protocol::InjectedFault::Kind::kFrontCrashOnToken) {
      injected_faults_.push_back(*fault);
    }
  }
}

void Runs::suffer_injected_faults(Token token) const {
  for (const protocol::InjectedFault& fault : injected_faults_) {
    if (fault.number != token) continue;
    if (fault.kind == protocol::InjectedFault::Kind::kFrontCrashOnToken) std::raise(SIGSEGV);
    while (true) ::pause();
  }
}

void Runs::start(Job job) {
  const auto kills_workers = [&](const JobPrompt& prompt) {
    return workshop_.fleet.is_known_culprit(prompt.fingerprint);
  };
  if (std::ranges::any_of(job.prompts, kills_workers)) {
    workshop_.metrics.on_culprit_refused();
    return refuse(std::move(job), core::culprit_error());
  }
  if (!injected_faults_.empty()) {
    for (const Token token : job.prompts.front().tokens) suffer_injected_faults(token);
  }
  const RunId id = ++last_id_;
  job.pattern.request = id;
  const auto wake = [this, id] { unsettled_.insert(id); };
  job.mailbox->on_reader_change([this, wake] { loop_.post(wake); });
  job.mailbox->put(std::move(job.accepted));
  runs_.try_emplace(id, std::move(job), workshop_, wake);
  wake();
}

void Runs::stop_all(const Error& error) {
  for (auto& [id, run] : runs_) run.stop(Outcome::kAbort, error);
}

void Runs::settle() {
  for (const RunId id : std::exchange(unsettled_, {})) {
    const auto found = runs_.find(id);
    if (found == runs_.end()) continue;
    found->second.settle();
    undelivered_.insert(id);
  }
}

void Runs::deliver() {
  for (const RunId id : std::exchange(undelivered_, {})) {
    Run& run = runs_.at(id);
    for (Delta& delta : run.take_deltas()) {
      for (const ScoredToken& scored : delta.tokens) suffer_injected_faults(scored.token);
      log_.on_delta(run.job(), delta);
      const int64_t bytes = run.job().streamed ? reply_bytes(run.job(), delta) : 0;
      run.job().mailbox->put(std::move(delta), bytes);
    }
    if (!run.is_over()) continue;
    if (run.error() && run.error()->kind == ErrorKind::kRequestCrashesWorker) {
      workshop_.metrics.on_culprit_refused();
    }
    log_.on_ended(run.job(), run.error());
    if (tracer_ != nullptr) tracer_->record(run.job(), run.timeline(), run.error());
    run.close();
    runs_.erase(id);
  }
}

void Runs::report_adapters() const {
  std::set<std::string> running;
  std::set<std::string> waiting;
  for (const auto& [id, run] : runs_) {
    const AdapterRef& adapter = run.job().adapter;
    if (adapter) (run.has_started() ? running : waiting).insert(adapter->info.name);
  }
  workshop_.metrics.set_adapters(running, waiting);
}

}  // namespace relight::engine
