// This file is built without sanitizers, which would not follow its jumps between stacks.

#include "tests/worker/backend/gpu/cuda/stand_in/grid.h"

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <array>
#include <csignal>
#include <cstring>
#include <memory>
#include <mutex>

#include "common/base/check.h"
#include "common/base/tensors/small_floats.h"

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace relight::stand_in {

alignas(16) uint8_t shared_memory[kMaxSharedBytes];

namespace {

constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = size_t{256} * 1024;

// The compiler's own jumps, because swapcontext makes a system call. Callers must not assume
// which registers they spare.
using Registers = std::array<void*, 5>;

#ifdef __clang__
#define RELIGHT_OPAQUE gnu::noinline
#else
#define RELIGHT_OPAQUE gnu::noipa
#endif

[[noreturn, RELIGHT_OPAQUE]] void jump(Registers& to) { __builtin_longjmp(to.data(), 1); }

[[RELIGHT_OPAQUE]] void transfer(Registers& from, Registers& to) {
  if (__builtin_setjmp(from.data()) == 0) jump(to);
}

enum class State : uint8_t { kRunnable, kAtWarp, kAtBlock, kDone };

struct Fiber {
  Registers registers;
  std::unique_ptr<std::byte[]> stack;
  State state = State::kDone;
  uint3 index;
  int meetings = 0;
};

std::array<Fiber, kMaxThreads> fibers;
// Two sets, as a lane may make its next offer before the others have read the last.
alignas(16) std::byte offers[2][kMaxThreads][kMaxOfferBytes];
Registers scheduler;
int current = 0;
const std::function<void()>* body = nullptr;
bool flag_so_far = false;
bool flag_of_barrier = false;
bool faulted = false;
bool backwards = false;
struct sigaction earlier_handler;

void pause(State state) {
  fibers[current].state = state;
  transfer(fibers[current].registers, scheduler);
}

void serve() {
  while (true) {
    pause(State::kDone);
    (*body)();
  }
}

[[RELIGHT_OPAQUE]] void create_fiber(int thread) {
  fibers[thread].stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
  ucontext_t context;
  ::getcontext(&context);
  context.uc_stack = {.ss_sp = fibers[thread].stack.get(), .ss_size = kStackBytes};
  ::makecontext(&context, serve, 0);
  current = thread;
  if (__builtin_setjmp(scheduler.data()) == 0) ::setcontext(&context);
}

void on_fault(int, siginfo_t* fault, void*) {
  if (reinterpret_cast<uintptr_t>(fault->si_addr) < 4096) {
    faulted = true;
    jump(scheduler);
  }
  ::sigaction(SIGSEGV, &earlier_handler, nullptr);  // The access is tried again, and reported.
}

// Until each lane has ended or waits for the block. Returns whether any waits.
bool run_warp(int first) {
  while (true) {
    int at_warp = 0;
    int at_block = 0;
    for (int i = 0; i < kLanes && !faulted; ++i) {
      current = first + (backwards ? kLanes - 1 - i : i);
      Fiber& fiber = fibers[current];
      if (fiber.state == State::kDone) continue;
      threadIdx = fiber.index;
      transfer(scheduler, fiber.registers);
      at_warp += static_cast<int>(fiber.state == State::kAtWarp);
      at_block += static_cast<int>(fiber.state == State::kAtBlock);
    }
    if (faulted) return false;
    if (at_warp == 0) return at_block > 0;
    // On a card, a shuffle that names a lane which never comes is undefined.
    RELIGHT_CHECK(at_warp == kLanes);
  }
}

void run_block(size_t shared_bytes) {
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  std::memset(shared_memory, 0xff, shared_bytes);
  for (unsigned i = 0; i < threads; ++i) {
    if (!fibers[i].stack) create_fiber(i);
    fibers[i].state = State::kRunnable;
    fibers[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
    fibers[i].meetings = 0;
  }
  for (bool waiting = true; waiting && !faulted;) {
    waiting = false;
    for (unsigned i = 0; i < threads; i += kLanes) {
      waiting |= run_warp(backwards ? threads - kLanes - i : i);
    }
    flag_of_barrier = std::exchange(flag_so_far, false);
  }
}

}  // namespace

bool run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  static std::mutex one_at_a_time;
  static uint32_t coin = 1;
  const std::scoped_lock lock(one_at_a_time);
  coin = coin * 1664525 + 1013904223;
  backwards = coin >> 31 != 0;
  body = &thread;
  gridDim = config.gridDim;
  blockDim = config.blockDim;

  struct sigaction handler{};
  handler.sa_sigaction = on_fault;
  handler.sa_flags = SA_SIGINFO | SA_NODEFER;
  ::sigaction(SIGSEGV, &handler, &earlier_handler);
  const size_t used = config.dynamicSmemBytes;
  __asan_poison_memory_region(shared_memory + used, kMaxSharedBytes - used);
  const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
  for (unsigned i = 0; i < blocks && !faulted; ++i) {
    const unsigned block = backwards ? blocks - 1 - i : i;
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    run_block(used);
  }
  __asan_unpoison_memory_region(shared_memory, kMaxSharedBytes);
  ::sigaction(SIGSEGV, &earlier_handler, nullptr);
  return !faulted;
}

int lane() { return current % kLanes; }

bool meet_block(bool flag) {
  flag_so_far |= flag;
  pause(State::kAtBlock);
  return flag_of_barrier;
}

const std::byte* meet_warp(const void* offer, size_t bytes) {
  auto& set = offers[fibers[current].meetings++ % 2];
  for (size_t i = 0; i < bytes; i += sizeof(uint32_t)) {
    std::memcpy(set[current] + i, static_cast<const std::byte*>(offer) + i, sizeof(uint32_t));
  }
  pause(State::kAtWarp);
  return set[current - lane()];
}

void multiply_tiles(bool is_bf16, float* c, const uint32_t* a, uint32_t b0, uint32_t b1) {
  struct Fragments {
    float rows[2][4];  // Two rows of a, each at the same four places as the column of b.
    float column[4];
  };
  Fragments mine;
  for (int i = 0; i < 4; ++i) {
    const auto value = [&](uint32_t pair) {
      const uint16_t bits = pair >> (i % 2 * 16);
      return is_bf16 ? bf16_to_float(bits) : f16_to_float(bits);
    };
    mine.rows[0][i] = value(a[i < 2 ? 0 : 2]);
    mine.rows[1][i] = value(a[i < 2 ? 1 : 3]);
    mine.column[i] = value(i < 2 ? b0 : b1);
  }
  const Offers<Fragments> all(mine);
  for (int i = 0; i < 4; ++i) {
    const int column = lane() % 4 * 2 + i % 2;
    float sums[4] = {};
    for (int part = 0; part < 4; ++part) {
      const float* left = all[lane() / 4 * 4 + part].rows[i / 2];
      const float* right = all[column * 4 + part].column;
      for (int k = 0; k < 4; ++k) sums[k] += left[k] * right[k];
    }
    c[i] += sums[0] + sums[1] + sums[2] + sums[3];
  }
}

}  // namespace relight::stand_in
