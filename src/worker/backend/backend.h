#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/function_ref.h"
#include "common/base/matrix_source.h"
#include "common/base/result.h"
#include "worker/backend/batch.h"
#include "worker/backend/operands.h"

namespace relight::backend {

// The operations that a matrix will be given to, which decide how it is packed.
enum class WeightUse : uint8_t {
  kLinear,  // linear, linear_all_reduce, a router or a head.
  kGated,   // gated_linear: the first half of the rows is the gate.
  kTable,   // embed and add_positions, and a head that is tied to it.
};

// One adapter's update to some of a matrix's rows: scale × b × a.
struct LoraUpdate {
  int32_t adapter = 0;
  int64_t first_row = 0;
  const MatrixSource* a = nullptr;  // [rank, the matrix's inputs], kFloat.
  const MatrixSource* b = nullptr;  // [the rows it updates, rank], kFloat.
  float scale = 1;
};

// This rank's share of the KV cache.
struct KvShape {
  int32_t layers = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  int32_t heads = 0;  // Of queries, for a back end that plans attention in `prepare`.
};

struct KvCheck {
  int32_t block = 0;
  int32_t slots = 0;
};

struct DeviceUsage {
  std::string description;  // For people: "CPU (AVX-512, 2 threads)".
  int64_t weight_bytes = 0;
  int64_t buffer_bytes = 0;
  int64_t bytes_left = 0;  // Of the budget, not counting KV.
  bool overlaps_steps = false;
};

// Real faults for --inject-fault.
enum class DeviceFault : uint8_t { kIllegalAccess, kSpin, kOutOfMemory };

// All that a model needs of a device. Each operation is as large as a useful fusion.
class Backend {
 public:
  virtual ~Backend() = default;

  // Loading. Weights go into an arena that outlives the worker, under a name that is unique on
  // this rank. If an earlier worker completed that name, the source is not read. Whatever would
  // pass the memory budget fails before it is touched. The back end owns what these return.

  virtual Result<Weight*> load_matrix(std::string_view name, const MatrixSource& source,
                                      WeightUse use) = 0;
  // Matrices of one shape and encoding, one an expert.
  virtual Result<Weight*> load_experts(std::string_view name,
                                       std::span<const MatrixSource* const> sources,
                                       WeightUse use) = 0;
  virtual Result<Vector> load_vector(std::string_view name, int64_t size,
                                     FunctionRef<void(std::span<float>)> fill) = 0;
  // From now on the linear operations add this for the rows that name its adapter.
  virtual Result<void> load_lora(std::string_view name, Weight& base, const LoraUpdate& update) = 0;
  virtual Result<Activations> allocate_activations(int32_t width) = 0;
  // Allocates what the operations need for the loaded weights, and makes those read-only. It is
  // called again after each adapter that is loaded later.
  virtual Result<void> finish_loading(const KvShape& kv) = 0;

  virtual DeviceUsage usage() const = 0;

  // The KV cache, after finish_loading. Every token slot has a checksum for each layer, taken from
  // the values as they are stored and kept beside them, outside the worker.

  virtual int64_t kv_bytes_per_block() const = 0;
  // Returns whether it found the pool that an earlier worker filled.
  virtual Result<bool> attach_kv(int32_t blocks) = 0;
  virtual Result<std::vector<int32_t>> find_damaged_blocks(std::span<const KvCheck> checks) = 0;

  // A step. `prepare` does the host's planning. `run` calls `forward`, which is the operations
  // below, or replays a capture of it. `collect` waits for the oldest step that has been run, and
  // is where a device's failure surfaces. If usage().overlaps_steps, a second step may be prepared
  // and run before the first is collected.

  virtual Result<void> prepare(const Batch& batch) = 0;
  virtual void run(FunctionRef<void()> forward) = 0;
  virtual bool can_collect() = 0;
  virtual Result<BatchOutput> collect() = 0;
  // While no step waits: does a few milliseconds of what would delay a later one, if there is any.
  virtual bool work_ahead() { return false; }

  // Operations, over every row of the prepared batch. None allocates or waits for the device.

  // hidden = table[token] × scale, and residual = 0. The table is sharded as a Head is.
  virtual void embed(Activations hidden, Activations residual, const Weight& table,
                     float scale) = 0;
  // hidden += table[position]. Every rank holds the whole table.
  virtual void add_positions(Activations hidden, const Weight& table) = 0;
  // residual += hidden, then hidden = norm(residual).
  virtual void add_norm(Activations hidden, Activations residual, const Norm& norm, Join join) = 0;
  virtual void norm(Activations hidden, const Norm& norm) = 0;

  virtual void linear(Activations out, Activations in, const Weight& weight,
                      Activation activation) = 0;
  // out = activation(gate × in) × (up × in)
  virtual void gated_linear(Activations out, Activations in, const Weight& gate_up,
                            Activation activation) = 0;
  // Sums over the tensor-parallel ranks, of which only the first is given a bias.
  virtual void linear_all_reduce(Activations out, Activations in, const Weight& weight) = 0;
  // Sums over the tensor-parallel ranks, which each hold a slice of every expert. `out` may be
  // `in`.
  virtual void experts(Activations out, Activations in, const Experts& experts) = 0;

  // Normalises and rotates queries (in place) and keys, and stores keys, values and checksums.
  virtual void rope_and_store_kv(Activations qkv, const Attention& attention) = 0;
  // Follows the last layer's store. From here on a back end may leave out rows that are neither
  // drawn nor pooled. Only these two activations are still to be read.
  virtual void keep_output_rows(Activations /*qkv*/, Activations /*residual*/) {}
  // Causal, and always from the stored KV. It reads no slot past a query's own.
  virtual void paged_attention(Activations out, Activations qkv, const Attention& attention) = 0;
  // Each row attends to all of its sequence, straight from `qkv`, without RoPE or a cache.
  virtual void encoder_attention(Activations out, Activations qkv, const Attention& attention) = 0;

  // Serves the batch's draws. Every rank of the last stage calls it; the first has the output.
  virtual void sample(Activations hidden, const Head& head) = 0;
  virtual void pool(Activations hidden, Pooling pooling) = 0;

  virtual void send_to_next_stage(Activations activations) = 0;
  virtual void receive_from_previous_stage(Activations activations) = 0;

  // For --inject-fault alone.

  virtual Result<void> provoke(DeviceFault fault) = 0;
  // Changes the values in the block's first slot and leaves their checksums as they were.
  virtual Result<void> damage_block(int32_t block) = 0;
};

}  // namespace relight::backend
