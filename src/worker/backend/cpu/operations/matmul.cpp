#include "worker/backend/cpu/operations/matmul.h"

#include <unistd.h>

#include "common/base/check.h"

namespace relight::backend::cpu {
namespace {

constexpr int64_t kCacheLine = 64;
// With this many items for each thread, the last to finish keeps the others waiting little.
constexpr int64_t kItemsPerThread = 4;
// With this many rows each, threads divide the rows and not the panels. All of them then read the
// whole matrix, but a row stays in one core's cache from one operation to the next.
constexpr int64_t kRowsWorthOwning = 96;

// Each band reads the whole matrix again, so with fewer rows than this it would wait for memory.
constexpr int64_t kLeastBandRows = 96;
constexpr int64_t kSlicedBandRows = 128;
// Each run fetches the band's inputs again, and carries sums for each of its panels.
constexpr int64_t kMostRunPanels = 16;

int64_t second_level_cache_bytes() {
  return std::max<int64_t>(::sysconf(_SC_LEVEL2_CACHE_SIZE), kMiB / 2);
}

}  // namespace

Multiplier::Multiplier(Context& context)
    : context_(context), band_bytes_(second_level_cache_bytes() / 2) {}

Result<void> Multiplier::allocate(const WeightStore& store, int64_t rows) {
  int64_t row_bytes = 0;
  int64_t columns = 0;
  for (const PackedWeight& weight : store.weights()) {
    for (const PackedMatrix& matrix : weight.matrices) {
      const MatmulKernels& kernels = context_.kernels.matmul[static_cast<int>(matrix.format())];
      row_bytes = std::max(row_bytes, int64_t{matrix.shape().blocks} * kernels.input_block_bytes);
      columns = std::max(columns, round_up(matrix.columns(), kBlockDepth));
    }
  }
  if (context_.config.max_loras > 0) {
    const int64_t widest = std::max<int64_t>(columns, context_.config.max_lora_rank);
    const int64_t block_bytes =
        std::ranges::max(context_.kernels.matmul, {}, &MatmulKernels::input_block_bytes)
            .input_block_bytes;
    row_bytes = std::max(row_bytes, ceil_div(widest, kBlockDepth) * block_bytes);
  }
  const int64_t bytes = rows * round_up(row_bytes, kCacheLine);
  inputs_ = std::span(TRY(context_.memory.allocate<std::byte>(bytes)), bytes);
  reordered_ =
      Rows(TRY(context_.memory.allocate<float>(context_.pool.threads() * columns)), columns);
  carried_ = TRY(context_.memory.allocate<PanelSums>(context_.pool.threads() * kMostRunPanels *
                                                     kSlicedBandRows));
  return {};
}

void Multiplier::multiply(std::span<const Product> products) {
  plan(products);
  if (plans_.empty()) return;
  const auto plan_at = [&](int64_t index, int64_t Plan::* first) -> const Plan& {
    return std::ranges::upper_bound(plans_, index, {}, first)[-1];
  };
  const int64_t tile_values = plans_[0].tiles.size(0) * plans_[0].product->matrix->columns();
  context_.for_ranges(tiles_, tile_values, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const Plan& plan = plan_at(tile, &Plan::first_tile);
      pack_tile(plan, tile - plan.first_tile, thread);
    }
  });
  context_.for_each(items_, [&](int64_t item, int thread) {
    const Plan& plan = plan_at(item, &Plan::first_item);
    run_item(plan, item - plan.first_item, thread);
  });
}

void Multiplier::plan(std::span<const Product> products) {
  int64_t panels = 0;
  for (const Product& product : products) panels += product.matrix->panels();
  const int64_t threads = context_.pool.threads();
  plans_.clear();
  tiles_ = items_ = 0;
  size_t used_bytes = 0;
  for (const Product& product : products) {
    if (product.rows == 0) continue;
    const PackedMatrix& matrix = *product.matrix;
    const MatmulKernels& kernels = context_.kernels.matmul[static_cast<int>(matrix.format())];
    const int64_t bytes = product.rows * matrix.shape().blocks * kernels.input_block_bytes;
    const int64_t tiles = ceil_div(product.rows, kernels.tile_rows);
    int64_t bands =
        std::max(ceil_div(bytes, band_bytes_), ceil_div(kItemsPerThread * threads, panels));
    if (products.size() == 1 && product.rows >= kRowsWorthOwning * threads) {
      bands = round_up(bands, threads);
    }
    const bool is_paired = kernels.multiply_pair != nullptr && product.rows <= kMostPairedRows;
    Plan& plan = plans_.emplace_back(Plan{.product = &product,
                                          .kernels = &kernels,
                                          .inputs = inputs_.data() + used_bytes,
                                          .tiles = {product.rows, tiles},
                                          .bands = {tiles, std::min(bands, tiles)},
                                          .runs = {matrix.panels(), matrix.panels()},
                                          .pairs = is_paired ? matrix.panels() / 2 : 0,
                                          .first_tile = tiles_,
                                          .first_item = items_});
    if (kernels.takes_slices && bytes > band_bytes_ &&
        bytes / product.rows * kLeastBandRows > band_bytes_) {
      slice_rows(plan, ceil_div(kItemsPerThread * threads * matrix.panels(), panels));
    }
    used_bytes += round_up(bytes, kCacheLine);
    tiles_ += tiles;
    items_ += plan.bands.parts * plan.runs.parts - plan.pairs;
  }
  RELIGHT_CHECK(used_bytes <= inputs_.size());
}

void Multiplier::slice_rows(Plan& plan, int64_t items_wanted) const {
  const PackedMatrix& matrix = *plan.product->matrix;
  plan.bands.parts = ceil_div(plan.tiles.parts, kSlicedBandRows / plan.kernels->tile_rows);
  const int64_t bytes = plan.product->rows / plan.bands.parts * matrix.shape().blocks *
                        plan.kernels->input_block_bytes;
  const int64_t units = ceil_div(matrix.shape().blocks, Slice::kBlocksMultiple);
  // A slice's inputs get half of a band's room, and the carried sums the rest.
  plan.slices = {units, std::min(units, ceil_div(bytes, band_bytes_ / 2))};
  // Items are large, so all threads get as many.
  const int64_t runs =
      std::max(ceil_div(matrix.panels(), kMostRunPanels), ceil_div(items_wanted, plan.bands.parts));
  plan.runs.parts = std::min(round_up(runs, context_.pool.threads()), matrix.panels());
  plan.pairs = 0;
}

void Multiplier::pack_tile(const Plan& plan, int64_t tile, int thread) const {
  const PackedMatrix& matrix = *plan.product->matrix;
  const int64_t first_row = plan.tiles.start(tile);
  const int64_t rows = plan.tiles.size(tile);
  const int64_t block_bytes = plan.kernels->input_block_bytes;
  std::byte* blocks = plan.inputs + first_row * matrix.shape().blocks * block_bytes;
  for (int64_t i = 0; i < rows; ++i) {
    const float* row = plan.product->in[first_row + i];
    if (!matrix.input_order().empty()) {
      std::ranges::transform(matrix.input_order(), reordered_[thread],
                             [row](int32_t input) { return input < 0 ? 0 : row[input]; });
      row = reordered_[thread];
    }
    if (matrix.column_scales() != nullptr) {
      std::copy_n(row, matrix.columns(), reordered_[thread]);
      context_.kernels.rows.multiply(reordered_[thread], matrix.column_scales(), 1,
                                     matrix.columns());
      row = reordered_[thread];
    }
    plan.kernels->pack_row(row, matrix.columns(), blocks + i * block_bytes, rows * block_bytes);
  }
}

PanelTask Multiplier::task_of(const Plan& plan, int64_t band, int64_t panel) {
  const Product& product = *plan.product;
  const PackedMatrix& matrix = *product.matrix;
  const int64_t first = panel * matrix.outputs_per_panel();
  return {.panel = matrix.panel(panel),
          .shape = matrix.shape(),
          .next = matrix.panel(panel) + matrix.shape().bytes,
          .scales = matrix.scales(panel),
          .bias = matrix.bias(panel),
          .inputs = plan.inputs,
          .tiles = plan.tiles,
          .first_tile = static_cast<int32_t>(plan.bands.start(band)),
          .end_tile = static_cast<int32_t>(plan.bands.start(band + 1)),
          .out = product.out.data + first,
          .addend = product.addend.data == nullptr ? nullptr : product.addend.data + first,
          .out_stride = product.out.stride,
          .addend_stride = product.addend.stride,
          .outputs =
              static_cast<int32_t>(std::min(matrix.outputs_per_panel(), matrix.outputs() - first)),
          .gated = matrix.gated(),
          .up_offset = matrix.outputs(),
          .activation = product.activation};
}

void Multiplier::run_item(const Plan& plan, int64_t item, int thread) const {
  const int64_t runs = plan.runs.parts;
  if (item < plan.pairs) {
    plan.kernels->multiply_pair(
        {task_of(plan, 0, item), task_of(plan, 0, runs - plan.pairs + item)});
  } else if (plan.slices.parts == 0) {
    plan.kernels->multiply(task_of(plan, item / runs, item % runs));
  } else {
    run_slices(plan, item / runs, item % runs, thread);
  }
}

void Multiplier::run_slices(const Plan& plan, int64_t band, int64_t run, int thread) const {
  const PackedMatrix& matrix = *plan.product->matrix;
  const PanelShape& whole = matrix.shape();
  const int64_t first_panel = plan.runs.start(run);
  const int64_t end_panel = plan.runs.start(run + 1);
  for (int64_t slice = 0; slice < plan.slices.parts; ++slice) {
    const auto first = static_cast<int32_t>(plan.slices.start(slice) * Slice::kBlocksMultiple);
    const auto end = static_cast<int32_t>(
        std::min<int64_t>(plan.slices.start(slice + 1) * Slice::kBlocksMultiple, whole.blocks));
    const int32_t into_group = first % whole.blocks_per_group;
    const size_t header = matrix.bytes_before(first - into_group);
    const size_t first_byte = matrix.bytes_before(first);
    const size_t end_byte = matrix.bytes_before(end);
    PanelSums* carried = carried_ + thread * kMostRunPanels * kSlicedBandRows;
    for (int64_t panel = first_panel; panel < end_panel; ++panel, carried += kSlicedBandRows) {
      PanelTask task = task_of(plan, band, panel);
      task.slice = {.first_block = first,
                    .blocks_after = whole.blocks - end,
                    .header = task.panel + header,
                    .left_in_group = into_group == 0 ? 0 : whole.blocks_per_group - into_group,
                    .carried = carried};
      task.panel += first_byte;
      task.shape.blocks = end - first;
      task.shape.bytes = end_byte - first_byte;
      task.next = panel + 1 < end_panel ? task.panel + whole.bytes
                  : end < whole.blocks  ? matrix.panel(first_panel) + end_byte
                                        : matrix.panel(panel) + whole.bytes;
      plan.kernels->multiply(task);
    }
  }
}

}  // namespace relight::backend::cpu
