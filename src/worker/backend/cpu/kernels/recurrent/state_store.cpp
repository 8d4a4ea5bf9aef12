#include "worker/backend/cpu/kernels/recurrent/state_store.h"

#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

uint32_t store_tile(float* tile, const float* values, int64_t size) {
  TileChecksum checksum;
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vec some = load_first(values + i, size - i);
    checksum.add(some, i);
    stream(tile + i, some);
  }
  end_streaming();
  return checksum.value();
}

uint32_t tile_checksum(const float* tile, int64_t size) {
  TileChecksum checksum;
  for (int64_t i = 0; i < size; i += kLanes) checksum.add(load(tile + i), i);
  return checksum.value();
}

}  // namespace

void add_state_kernels(Kernels& kernels) {
  kernels.states = {.store = store_tile, .checksum = tile_checksum};
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
