#pragma once

#include <span>
#include <vector>

#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/storage/packed_matrix.h"
#include "worker/backend/cpu/storage/weights.h"

namespace relight::backend::cpu {

// out = activation(matrix × in + addend), for `rows` rows. Only `in` may have picks.
struct Product {
  const PackedMatrix* matrix = nullptr;
  int64_t rows = 0;
  Rows in;
  Rows out;
  Rows addend;  // Optional. It is as wide as the matrix has rows.
  Activation activation = Activation::kNone;
};

// Runs matrix products on all threads.
class Multiplier {
 public:
  explicit Multiplier(Context& context);

  // For groups of up to `rows` rows in all, of any of these weights.
  Result<void> allocate(const WeightStore& store, int64_t rows);

  // The products share one job, so that small ones still keep every thread busy. All inputs are
  // read before any output is written.
  void multiply(std::span<const Product> products);
  void multiply(const Product& product) { multiply({&product, 1}); }

 private:
  struct Plan {
    const Product* product;
    const MatmulKernels* kernels;
    std::byte* inputs;
    EvenSplit tiles;  // Of rows.
    EvenSplit bands;  // Of tiles: each band's inputs stay in the cache while the panels pass.
    // Where whole rows are too long for that, an item takes each of these slices of their blocks
    // through a run of panels, before the next.
    EvenSplit slices;    // In units of Slice::kBlocksMultiple.
    EvenSplit runs;      // Of panels.
    int64_t pairs;       // Of panels that are one item: each of the first so many, and a later one.
    int64_t first_tile;  // Both count through the whole group.
    int64_t first_item;
  };

  void plan(std::span<const Product> products);
  void slice_rows(Plan& plan, int64_t items_wanted) const;
  void pack_tile(const Plan& plan, int64_t tile, int thread) const;
  static PanelTask task_of(const Plan& plan, int64_t band, int64_t panel);
  void run_item(const Plan& plan, int64_t item, int thread) const;
  void run_slices(const Plan& plan, int64_t band, int64_t run, int thread) const;

  Context& context_;
  int64_t band_bytes_;
  std::span<std::byte> inputs_;
  Rows reordered_;                // A row for each thread.
  PanelSums* carried_ = nullptr;  // For each thread, those of a band for each panel of a run.
  std::vector<Plan> plans_;
  int64_t tiles_ = 0;
  int64_t items_ = 0;
};

}  // namespace relight::backend::cpu
