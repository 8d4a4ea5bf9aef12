#include "tests/worker/backend/gpu/cuda/stand_in/runtime.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "common/base/check.h"
#include "common/base/environment.h"
#include "tests/worker/backend/gpu/cuda/stand_in/grid.h"

using relight::stand_in::Work;

// NOLINTBEGIN(readability-identifier-naming): CUDA's headers name these.
struct CUgraph_st {
  std::vector<Work> work;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  std::deque<Work> queue;
  int64_t done = 0;
  std::unique_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  int64_t place = 0;
  bool is_timed = false;
  std::chrono::steady_clock::time_point time;
};
// NOLINTEND(readability-identifier-naming)

namespace relight::stand_in {
namespace {

std::atomic<cudaError_t> sticky_error = cudaSuccess;
thread_local cudaError_t last_error = cudaSuccess;
thread_local bool capturing = false;
thread_local std::map<const void*, size_t> shared_limits;

cudaError_t fail(cudaError_t code) { return last_error = code; }

// Whether a call that allocates or waits may be made now.
cudaError_t may_block() {
  if (sticky_error != cudaSuccess) return fail(sticky_error);
  return capturing ? fail(cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

void advance(CUstream_st& stream, int64_t end) {
  while (stream.done < end && !stream.queue.empty() && sticky_error == cudaSuccess &&
         stream.queue.front()()) {
    stream.queue.pop_front();
    ++stream.done;
  }
}

// New memory starts with NaNs.
cudaError_t allocate(void** address, size_t bytes) {
  constexpr size_t kMostPoisoned = size_t{4} << 20;
  if (const cudaError_t code = may_block()) return code;
  if (bytes > kCardBytes) return fail(cudaErrorMemoryAllocation);
  RELIGHT_CHECK(::posix_memalign(address, 256, bytes) == 0);
  std::memset(*address, 0xff, std::min(bytes, kMostPoisoned));
  return cudaSuccess;
}

cudaError_t release(void* address) {
  RELIGHT_CHECK(!capturing);
  std::free(address);
  return cudaSuccess;
}

cudaError_t enqueue_call(cudaStream_t stream, const std::function<void()>& call) {
  enqueue(stream, [call] { return call(), true; });
  return sticky_error;
}

}  // namespace

int capability() {
  return std::stoi(environment_variable("RELIGHT_STAND_IN_CAPABILITY").value_or("89"));
}

void enqueue(cudaStream_t stream, Work work) {
  if (stream->capture) {
    stream->capture->work.push_back(std::move(work));
  } else {
    stream->queue.push_back(std::move(work));
  }
}

void launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  const dim3 grid = config.gridDim;
  const unsigned threads = config.blockDim.x * config.blockDim.y * config.blockDim.z;
  const size_t shared_limit = std::max(shared_limits[kernel], size_t{48} * 1024);
  if (grid.x * grid.y * grid.z == 0 || grid.y > 65535 || grid.z > 65535 || threads > 1024 ||
      threads % kLanes != 0 || config.dynamicSmemBytes > shared_limit) {
    fail(cudaErrorInvalidConfiguration);
    return;
  }
  enqueue_call(config.stream, [config, thread = std::move(thread)] {
    if (!run_grid(config, thread)) sticky_error = cudaErrorIllegalAddress;
  });
}

}  // namespace relight::stand_in

using namespace relight::stand_in;

// NOLINTBEGIN(readability-identifier-naming)

cudaError_t cudaGetLastError() {
  const cudaError_t code = std::exchange(last_error, cudaSuccess);
  return sticky_error != cudaSuccess ? sticky_error.load() : code;
}

const char* cudaGetErrorString(cudaError_t code) {
  if (code == cudaErrorIllegalAddress) return "an illegal memory access was encountered";
  return code == cudaErrorMemoryAllocation ? "out of memory" : "the stand-in refused";
}

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = kCards, cudaSuccess; }
cudaError_t cudaSetDevice(int) { return may_block(); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  std::strcpy(properties->name, "CPU stand-in");
  properties->major = capability() / 10;
  properties->minor = capability() % 10;
  properties->multiProcessorCount = 4;
  properties->totalGlobalMem = kCardBytes;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  RELIGHT_CHECK(attribute == cudaDevAttrComputeMode);
  return *value = cudaComputeModeDefault, cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int bytes) {
  RELIGHT_CHECK(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize);
  if (bytes > kMaxSharedBytes) return fail(cudaErrorInvalidValue);
  return shared_limits[kernel] = bytes, cudaSuccess;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* function, const void* kernel) {
  return *function = static_cast<cudaFunction_t>(const_cast<void*>(kernel)), cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return *free = *total = kCardBytes, cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) { return allocate(address, bytes); }
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) {
  return allocate(address, bytes);
}
cudaError_t cudaFree(void* address) { return release(address); }
cudaError_t cudaFreeHost(void* address) { return release(address); }
cudaError_t cudaHostRegister(void*, size_t, unsigned) { return may_block(); }
cudaError_t cudaHostUnregister(void*) { return may_block(); }

cudaError_t cudaHostGetDevicePointer(void** mapped, void* host, unsigned) {
  return *mapped = host, cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return enqueue_call(stream, [=] { std::memset(to, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return enqueue_call(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t bytes, size_t rows, cudaMemcpyKind, cudaStream_t stream) {
  if (bytes > to_pitch || bytes > from_pitch) return fail(cudaErrorInvalidPitchValue);
  return enqueue_call(stream, [=] {
    for (size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<char*>(to) + row * to_pitch,
                  static_cast<const char*>(from) + row * from_pitch, bytes);
    }
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return *stream = new CUstream_st, cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  while (may_block() == cudaSuccess && !stream->queue.empty()) {
    advance(*stream, std::numeric_limits<int64_t>::max());
    std::this_thread::yield();
  }
  return may_block();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return *event = new CUevent_st{.is_timed = (flags & cudaEventDisableTiming) == 0}, cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

// An event that is recorded in a capture cannot be queried, so that is refused here.
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->is_timed) {
    enqueue_call(stream, [event] { event->time = std::chrono::steady_clock::now(); });
  }
  event->stream = stream;
  event->place = stream->done + std::ssize(stream->queue);
  return may_block();
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->is_timed || !end->is_timed) return fail(cudaErrorInvalidResourceHandle);
  if (end->stream->done < end->place) return fail(cudaErrorNotReady);
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  constexpr int64_t kWorkForEachQuery = 4;
  if (const cudaError_t code = may_block()) return code;
  advance(*event->stream, std::min(event->place, event->stream->done + kWorkForEachQuery));
  if (const cudaError_t code = may_block()) return code;
  return event->stream->done >= event->place ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (const cudaError_t code = may_block()) return code;
  stream->capture = std::make_unique<CUgraph_st>();
  return capturing = true, cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture.release();
  return capturing = false, cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph, unsigned long long) {
  return *runnable = new CUgraphExec_st{*graph}, cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  for (const Work& work : graph->work) enqueue(stream, work);
  return may_block();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return delete graph, cudaSuccess; }

// NOLINTEND(readability-identifier-naming)
