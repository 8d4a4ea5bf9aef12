#include "worker/backend/gpu/cuda/doctor.h"

#include <filesystem>

#include "worker/backend/gpu/cuda/cuda_device.h"
#include "worker/backend/gpu/cuda/runtime/card_address_space.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend {
namespace {

using namespace cuda;

std::string cuda_version(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string library_version(size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

// A library that is missing matters only if there are cards to use it on.
void examine_libraries(Findings& findings, int32_t cards) {
  if (const Result<CublasLibrary> cublas = open_cublas()) {
    findings.fine("cuBLASLt", library_version(cublas->cublasLtGetVersion()));
  } else if (cards > 0) {
    findings.problem("cuBLASLt", cublas.error().message);
  } else {
    findings.note("cuBLASLt", cublas.error().message);
  }
  if (const Result<NcclLibrary> nccl = open_nccl()) {
    int version = 0;
    nccl->ncclGetVersion(&version);
    findings.fine("NCCL", library_version(version));
  } else {
    findings.note("NCCL", nccl.error().message);
  }
}

// What recovery rests on: memory that can be mapped again when only its descriptor is left.
Result<void> try_sharing_memory(const Card& card) {
  const int64_t bytes = TRY(chunk_granularity(card));
  Progress unread{};
  const auto space = TRY(card_address_space(card, bytes, unread));
  const UniqueFd chunk = TRY(space->create_chunk());
  TRY(space->map_chunk(0, chunk.get()));
  return space->protect(1, Access::kReadOnly);
}

Result<void> examine_card(Findings& findings, int32_t ordinal) {
  constexpr double kUsualUtilization = 0.9;
  const Card card = TRY(find_card(ordinal));
  const auto device = TRY(open_cuda_device({.local_index = ordinal}));
  TRY(try_sharing_memory(card));
  findings.fine("GPU", card.describe());
  if (const Result<int64_t> budget = device->memory_budget(kUsualUtilization); !budget) {
    findings.note("GPU", budget.error().message);
  }
  return {};
}

}  // namespace

void examine_cuda(Findings& findings) {
  const Result<int32_t> driver = driver_version();
  const Result<int32_t> cards = count_cards();
  if (driver) {
    findings.fine("Driver", fmt::format("Runs CUDA up to {}; this build uses {}.",
                                        cuda_version(*driver), cuda_version(CUDART_VERSION)));
  }
  if (!cards) {
    // On a machine without a card, having no driver is as it should be.
    std::error_code unreadable;
    if (driver || std::filesystem::exists("/proc/driver/nvidia", unreadable)) {
      findings.problem("GPU", cards.error().message);
    } else {
      findings.note("GPU", cards.error().message);
    }
  }
  examine_libraries(findings, cards ? *cards : 0);
  for (int32_t ordinal = 0; cards && ordinal < *cards; ++ordinal) {
    if (const Result<void> examined = examine_card(findings, ordinal); !examined) {
      findings.problem("GPU", examined.error().message);
    }
  }
}

}  // namespace relight::backend
