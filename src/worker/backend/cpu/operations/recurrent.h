#pragma once

#include <string_view>

#include "common/base/function_ref.h"
#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/operations/collectives.h"
#include "worker/backend/cpu/storage/kv_cache.h"

namespace relight::backend::cpu {

// The recurrent operations. A thread takes one tile of one sequence's state through all of that
// sequence's rows, and the tile stays in its first-level cache meanwhile.
class Scanner final : public RecurrentOperations {
 public:
  Scanner(Context& context, Reducer& reducer) : context_(context), reducer_(reducer) {}

  Result<void> allocate(const KvCache& cache);

  void convolve(Activations out, Activations in, const Convolution& convolution) override;
  void scan(Activations out, Activations qkv, Activations controls,
            const Recurrence& recurrence) override;
  void gated_norm(Activations values, Activations gates, const GatedNorm& norm) override;

 private:
  // Given a run that has only its tiles and its number of rows.
  using Advance = FunctionRef<void(TileRun run, int32_t tile, int64_t first_row)>;

  // Calls `advance` for each tile of each sequence, from one of its saves to the next. If it
  // `writes_cache`, a last run of one row is given a TileRun::checksum.
  void advance_tiles(int32_t state, int32_t tiles, bool writes_cache, Advance advance);
  void prepare_row(int64_t row, float* qkv, const float* controls, const Recurrence& recurrence);
  // Of each rank's part of a group.
  void share_sums_of_squares(Rows values, Rows gates, const GatedNorm& norm);
  Work work_of(const StateShape& shape, double operations_per_row) const;

  const RecurrentKernels& kernels() const { return context_.kernels.recurrent; }

  Context& context_;
  Reducer& reducer_;
  const StateCache* states_ = nullptr;
  Rows tiles_;                 // One for each thread.
  HeadStep* steps_ = nullptr;  // [rows, heads]
  Rows squares_;               // [rows, ranks]
};

}  // namespace relight::backend::cpu
