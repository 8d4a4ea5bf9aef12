#include "worker/loop/tiers/copy_lane.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <utility>

namespace relight::worker {

CopyLane::CopyLane(const std::vector<int>& cpus)
    : thread_([this, cpus](const std::stop_token& stop) {
        ::pthread_setname_np(::pthread_self(), "kv-copies");
        cpu_set_t mask;
        CPU_ZERO(&mask);
        for (const int cpu : cpus) {
          if (cpu >= 0) CPU_SET(cpu, &mask);
        }
        ::sched_setaffinity(0, sizeof mask, &mask);
        // A limit on the size of files is one more way for a disk to be full.
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGXFSZ);
        ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        run(stop);
      }) {}

void CopyLane::add(protocol::CopyId id, Work work) {
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back({id, std::move(work)});
    last_added_ = std::max(last_added_, id);
  }
  changed_.notify_all();
}

size_t CopyLane::backlog() const {
  const std::scoped_lock lock(mutex_);
  return jobs_.size();
}

bool CopyLane::await(protocol::CopyId id, Time deadline) const {
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, deadline,
                             [&] { return news_.ended >= std::min(id, last_added_); });
}

CopyLane::News CopyLane::take_news() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(news_, {.ended = news_.ended});
}

void CopyLane::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); }) && !stop.stop_requested()) {
    const Job job = std::move(jobs_.front());
    lock.unlock();
    const Result<void> outcome = job.work();
    lock.lock();
    jobs_.pop_front();
    if (job.id == 0) continue;
    news_.ended = job.id;
    if (!outcome) news_.failed.push_back(job.id);
    if (!outcome && !news_.error) news_.error = outcome.error();
    changed_.notify_all();
  }
}

}  // namespace relight::worker
