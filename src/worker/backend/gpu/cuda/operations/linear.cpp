#include "worker/backend/gpu/cuda/operations/linear.h"

#include "common/base/check.h"
#include "worker/backend/gpu/cuda/kernels/lookup.h"
#include "worker/backend/gpu/cuda/plan/product_plan.h"

namespace relight::backend::cuda {
namespace {

Rows values_of(const Matrix& matrix, DType type) {
  return {const_cast<std::byte*>(matrix.values), type, matrix.columns,
          matrix.row_bytes / static_cast<int64_t>(size_of(type))};
}

}  // namespace

Result<void> Linear::reserve(const Weights& weights) {
  const BackendConfig& config = context_.config;
  Budget& budget = context_.budget;
  const auto all_rows = [&](DType type, int32_t width) {
    return rows_bytes(type, config.max_rows, width);
  };
  TRY(workspace_.reserve(budget, Blas::kWorkspaceBytes));
  TRY(low_rank_.reserve(budget, all_rows(config.dtype, config.max_lora_rank)));
  for (const PackedWeight& weight : weights.all()) {
    if (weight.experts > 0) continue;
    const Matrix& matrix = weight.matrix;
    if (weight.use == WeightUse::kGated) {
      TRY(gate_and_up_.reserve(budget, all_rows(config.dtype, matrix.rows)));
    }
    if (matrix.input_order != nullptr) {
      TRY(arranged_.reserve(budget, all_rows(config.dtype, matrix.columns)));
    }
    const Method method = choose_method(matrix, config.max_rows, context_.card.has_fp8_products());
    if (method == Method::kExpanded) {
      TRY(slab_.reserve(budget, rows_bytes(config.dtype, slab_rows(matrix), matrix.columns)));
    } else if (method == Method::kFp8) {
      TRY(rounded_.reserve(budget, all_rows(DType::kFp8, matrix.columns)));
      TRY(row_scales_.reserve(budget, config.max_rows * sizeof(float)));
    }
  }
  return {};
}

void Linear::linear(Activations out, Activations in, const Weight& weight, Activation activation) {
  apply(context_.rows(out), context_.rows(in), packed(weight), activation, context_.step);
}

void Linear::gated_linear(Activations out, Activations in, const Weight& gate_up,
                          Activation activation) {
  apply_gated(context_.rows(out), context_.rows(in), packed(gate_up), activation, context_.step);
}

void Linear::linear_all_reduce(Activations out, Activations in, const Weight& weight) {
  linear(out, in, weight, Activation::kNone);
  context_.sum_over_ranks(out);
}

void Linear::apply(Rows out, Rows in, const PackedWeight& weight, Activation activation,
                   const Step& step) {
  apply_through(out, {.out = out, .activation = activation}, in, weight, step);
}

void Linear::apply_gated(Rows out, Rows in, const PackedWeight& weight, Activation activation,
                         const Step& step) {
  RELIGHT_CHECK(weight.matrix.rows == 2 * out.width);
  apply_through(gate_and_up_.rows(out.type, step.plan.rows, weight.matrix.rows),
                {.out = out, .activation = activation, .gated = true}, in, weight, step);
}

void Linear::update_embeddings(const Embedding& embedding, const WeightChanges& changes) {
  const Step& step = context_.step;
  if (step.plan.adapter_tiles.count == 0) return;
  for (const WeightChanges::Update& update : changes.updates) {
    embed_by_adapter(low_rank(), update.a, embedding, step.rows(), context_.stream);
    expand(embedding.hidden, update, step.plan.adapter_tiles.in(step.packet));
  }
}

void Linear::project(Rows out, Rows in, const PackedWeight& weight, int32_t count,
                     const Grouping& adapters) {
  finish(start(out, in, weight.matrix, count), count);
  const WeightChanges* changes = adapters_.changes({&weight});
  if (changes != nullptr && adapters.tile_count > 0) adapt(out, in, *changes, adapters);
}

void Linear::project_alike(Rows out, Rows in, const Matrix& matrix, int32_t count) {
  multiply(in_order(out, in, matrix, count), context_.stream);
}

void Linear::apply_through(Rows sums, const Epilogue& wanted, Rows in, const PackedWeight& weight,
                           const Step& step) {
  const int32_t count = step.plan.rows;
  Epilogue rest = start(sums, in, weight.matrix, count);
  const WeightChanges* changes = adapters_.changes({&weight});
  if (changes != nullptr && step.plan.adapter_tiles.count > 0) {
    // Updates add to sums that have been scaled, and a replacement brings its own bias.
    if (rest.row_scales != nullptr || changes->replacements != nullptr) {
      finish(rest, count);
      rest = {.in = sums};
    }
    adapt(sums, in, *changes, step.plan.adapter_tiles.in(step.packet));
  }
  rest.out = wanted.out;
  rest.activation = wanted.activation;
  rest.gated = wanted.gated;
  finish(rest, count);
}

Epilogue Linear::start(Rows out, Rows in, const Matrix& matrix, int32_t count) {
  RELIGHT_CHECK(out.width == matrix.rows);
  const Product product = in_order(out, in, matrix, count);
  switch (choose_method(matrix, count, context_.card.has_fp8_products())) {
    case Method::kFused:
      multiply(product, context_.stream);
      return {.out = out, .in = out};
    case Method::kFp8:
      return start_in_fp8(product);
    case Method::kDense:
      multiply_dense(out, product.in, values_of(matrix, matrix.type), count);
      break;
    case Method::kExpanded:
      multiply_expanded(product);
      break;
  }
  return {.out = out, .in = out, .bias = matrix.bias};
}

Epilogue Linear::start_in_fp8(const Product& product) {
  const Rows rounded = rounded_.rows(DType::kFp8, product.count, product.matrix.columns);
  quantize_rows(rounded, row_scales_.data<float>(), product.in, product.count, context_.stream);
  Rows sums = product.out;
  if (sums.type == DType::kF16) sums.type = DType::kBF16;
  multiply_dense(sums, rounded, values_of(product.matrix, DType::kFp8), product.count);
  return {.out = product.out,
          .in = sums,
          .row_scales = row_scales_.data<float>(),
          .column_scales = product.matrix.scales,
          .bias = product.matrix.bias};
}

Product Linear::in_order(Rows out, Rows in, const Matrix& matrix, int32_t count) {
  const Product product{.out = out, .in = in, .matrix = matrix, .count = count};
  if (matrix.input_order == nullptr) {
    RELIGHT_CHECK(in.width == matrix.columns);
    return product;
  }
  return arrange_inputs(arranged_.rows(in.type, count, matrix.columns), product, context_.stream);
}

void Linear::multiply_expanded(const Product& product) {
  const Matrix& matrix = product.matrix;
  const Rows slab = slab_.rows(matrix.type, slab_rows(matrix), matrix.columns);
  for (int32_t first = 0; first < matrix.rows; first += slab_rows(matrix)) {
    const int32_t rows = std::min(slab_rows(matrix), matrix.rows - first);
    expand_matrix(slab, matrix, first, rows, context_.stream);
    multiply_dense(columns_of(product.out, first, rows), product.in, slab, product.count);
  }
}

void Linear::multiply_dense(Rows out, Rows in, Rows weights, int32_t count) {
  context_.stream.note(context_.blas.multiply(
      out, in, weights, count, {workspace_.data(), workspace_.size()}, context_.stream));
}

void Linear::adapt(Rows out, Rows in, const WeightChanges& changes, const Grouping& tiles) {
  const auto multiply_by = [&](const Matrix* table, int32_t most_rows, Rows to) {
    Product product{
        .out = to, .in = in, .matrix = {.rows = most_rows, .type = in.type}, .grouping = tiles};
    product.grouping.matrices = table;
    multiply(product, context_.stream);
  };
  if (changes.replacements != nullptr)
    multiply_by(changes.replacements, changes.most_replaced, out);
  for (const WeightChanges::Update& update : changes.updates) {
    multiply_by(update.a, low_rank().width, low_rank());
    expand(out, update, tiles);
  }
}

Rows Linear::low_rank() const {
  const BackendConfig& config = context_.config;
  return low_rank_.rows(config.dtype, config.max_rows, config.max_lora_rank);
}

void Linear::expand(Rows out, const WeightChanges::Update& update, Grouping tiles) {
  tiles.matrices = update.b;
  multiply({.out = columns_of(out, update.first_row, update.rows),
            .in = low_rank(),
            .matrix = {.rows = update.rows, .type = context_.config.dtype},
            .grouping = tiles,
            .accumulate = true},
           context_.stream);
}

void Linear::finish(const Epilogue& epilogue, int32_t count) {
  if (epilogue.changes_values()) apply_epilogue(epilogue, count, context_.stream);
}

}  // namespace relight::backend::cuda
