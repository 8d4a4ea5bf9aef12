#include "worker/backend/cpu/thread_pool.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace relight::backend::cpu {
namespace {

// Longer than the front takes to answer a step, so that helpers sleep only when the server idles.
constexpr std::chrono::microseconds kSpinTime(1000);
// Between yields, which let the front have the CPU.
constexpr int kSpinsPerYield = 256;
// Looking at every run would cost the square of the threads in cache misses.
constexpr int kRunsToVisit = 8;

void relax(int spins) {
  if (spins % kSpinsPerYield == 0) ::sched_yield();
#ifdef __x86_64__
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void set_up_this_thread(int cpu) {
  if (cpu >= 0) {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(cpu, &mask);
    ::sched_setaffinity(0, sizeof mask, &mask);
  }
#ifdef __x86_64__
  // A softmax's tail would make subnormal products, each of which costs a microcode assist.
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
}

void futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  ::syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

}  // namespace

ThreadPool::ThreadPool(std::span<const int> cpus) : runs_(std::max<size_t>(cpus.size(), 1)) {
  for (int thread = 1; thread < threads(); ++thread) {
    helpers_.emplace_back([this, thread, cpu = cpus[thread]] {
      set_up_this_thread(cpu);
      help(thread);
    });
  }
  set_up_this_thread(cpus.empty() ? -1 : cpus.front());
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++job_;
  futex(job_, FUTEX_WAKE_PRIVATE, INT_MAX);
  helpers_.clear();
}

void ThreadPool::for_each(int64_t items, Progress& progress, Work work) {
  if (items <= 1 || threads() == 1) {
    for (int64_t item = 0; item < items; ++item) {
      work(item, 0);
      progress.advance();
    }
    return;
  }
  work_ = &work;
  progress_ = &progress;
  unfinished_.store(items, std::memory_order_relaxed);
  // Rounding up gives the calling thread an item whenever there is one.
  const auto start = [&](int thread) -> uint64_t {
    return (thread * items + threads() - 1) / threads();
  };
  for (int thread = 0; thread < threads(); ++thread) {
    runs_[thread].left.store(start(thread) | start(thread + 1) << 32, std::memory_order_release);
  }
  ++job_;
  if (sleepers_ > 0) futex(job_, FUTEX_WAKE_PRIVATE, INT_MAX);

  work_on_job(0);
  for (int spins = 1; unfinished_.load(std::memory_order_acquire) > 0; ++spins) relax(spins);
}

int64_t ThreadPool::Run::take(bool from_front) {
  uint64_t seen = left.load(std::memory_order_relaxed);
  while (true) {
    const auto begin = static_cast<uint32_t>(seen);
    const auto end = static_cast<uint32_t>(seen >> 32);
    if (begin == end) return -1;
    const uint64_t rest = from_front ? seen + 1 : seen - (uint64_t{1} << 32);
    if (left.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
      return from_front ? begin : end - 1;
    }
  }
}

void ThreadPool::work_on_job(int thread) {
  int64_t finished = 0;
  for (int i = 0; i < std::min(threads(), kRunsToVisit); ++i) {
    Run& run = runs_[(thread + i) % threads()];
    for (int64_t item = run.take(i == 0); item >= 0; item = run.take(i == 0)) {
      (*work_)(item, thread);
      if (thread == 0) progress_->advance();
      ++finished;
    }
  }
  if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
}

void ThreadPool::help(int thread) {
  for (uint32_t job = job_; !stopping_; job = job_) {
    work_on_job(thread);
    await_job_after(job);
  }
}

void ThreadPool::await_job_after(uint32_t job) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point began = Clock::now();
  for (int spins = 1; job_.load(std::memory_order_acquire) == job; ++spins) {
    relax(spins);
    if (spins % kSpinsPerYield == 0 && Clock::now() - began > kSpinTime) {
      ++sleepers_;
      futex(job_, FUTEX_WAIT_PRIVATE, job);
      --sleepers_;
    }
  }
}

}  // namespace relight::backend::cpu
