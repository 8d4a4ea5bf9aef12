#pragma once

#include <memory>

#include "common/base/memory/arena.h"
#include "common/base/progress.h"
#include "worker/backend/gpu/cuda/runtime/card.h"

namespace relight::backend::cuda {

// What the size of a chunk must be a multiple of.
Result<int64_t> chunk_granularity(const Card& card);

// Its chunks are exported allocations. The driver frees one only when no process maps it and no
// descriptor of it is open, so a keeper can hold them without using CUDA. Unless
// `most_bytes` says less, it has addresses for all of the card's memory.
Result<std::unique_ptr<AddressSpace>> card_address_space(const Card& card, int64_t chunk_bytes,
                                                         Progress& progress,
                                                         int64_t most_bytes = 0);

}  // namespace relight::backend::cuda
