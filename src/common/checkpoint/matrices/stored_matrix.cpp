// The tensors that each maker's format stores a matrix in.

#include "common/checkpoint/matrices/stored_matrix.h"

#include <algorithm>
#include <cstring>

#include "common/base/numeric.h"
#include "common/checkpoint/matrices/composed_matrix.h"
#include "common/checkpoint/matrices/float_matrix.h"
#include "common/checkpoint/matrices/quantized_matrix.h"

namespace relight::checkpoint {
namespace {

// How many consecutive places of `extent` share each of `parts` scales. Only sizes that the
// configuration states are believed.
std::optional<int64_t> sharing(int64_t extent, int64_t parts, std::span<const int32_t> stated) {
  if (parts == 1) return extent;
  for (const bool exactly : {true, false}) {
    for (const int64_t size : stated) {
      if (ceil_div(extent, size) == parts && (!exactly || extent % size == 0)) return size;
    }
  }
  return {};
}

class MatrixReader {
 public:
  MatrixReader(TensorStore& store, const QuantizationConfig& config, const StoredMatrix& matrix)
      : store_(store),
        config_(config),
        matrix_(matrix),
        is_bare_(store.contains(matrix.module) || store.contains(matrix.module + "_blocks")),
        weight_(is_bare_ ? matrix.module : member("weight")) {}

  Result<Source> open(const Window& window, DType float_type, bool biased) {
    Source source = TRY(open_weights(window, float_type));
    if (!biased) return source;
    StoredTensor bias = TRY(take(member("bias"), {matrix_.rows}));
    if (!is_wide_float(bias.dtype)) TRY(check_dtype(member("bias"), bias, DType::kF32));
    if (window.columns.begin != 0) return source;
    return with_bias(std::move(source), std::move(bias), window.rows.begin);
  }

 private:
  // Stacked experts are bare parameters in transformers 5, with their other tensors beside them.
  std::string member(std::string_view name) const {
    return fmt::format("{}{}{}", matrix_.module, is_bare_ ? '_' : '.', name);
  }

  Result<Source> open_weights(const Window& window, DType float_type) {
    using enum QuantizedFormat;
    const QuantizedFormat format = config_.format;
    if (format == kGptq && store_.contains(member("qweight"))) {
      return quantized_matrix(TRY(gptq()), window);
    }
    if (format == kAwq && store_.contains(member("qweight"))) {
      return quantized_matrix(TRY(awq()), window);
    }
    if (format == kMxfp4 && store_.contains(weight_ + "_blocks")) {
      return quantized_matrix(TRY(blocks_and_scales()), window);
    }
    if (format == kCompressedTensors && store_.contains(weight_ + "_packed")) {
      const bool in_bytes = TRY(take(weight_ + "_packed")).dtype == DType::kU8;
      return quantized_matrix(TRY(in_bytes ? compressed_fp4() : pack_quantized()), window);
    }
    if (format == kModelOpt && TRY(take(weight_)).dtype == DType::kU8) {
      return quantized_matrix(TRY(modelopt_fp4()), window);
    }
    const StoredTensor values =
        TRY(take(weight_, matrix_.transposed ? Shape{matrix_.columns, matrix_.rows}
                                             : Shape{matrix_.rows, matrix_.columns}));
    if (is_wide_float(values.dtype)) {
      return float_matrix(values, matrix_.transposed, window, float_type);
    }
    const bool has_fp8 = format == kFp8 || format == kCompressedTensors || format == kModelOpt;
    if ((values.dtype == DType::kFp8 && has_fp8) ||
        (values.dtype == DType::kI8 && format == kCompressedTensors)) {
      return quantized_matrix(TRY(one_byte_each(values)), window);
    }
    return store_.complain(weight_, fmt::format("is {}, which no quantization_config accounts for",
                                                name_of(values.dtype)));
  }

  // FP8 from any maker, and the int-quantized format of compressed-tensors.
  Result<QuantizedTensors> one_byte_each(const StoredTensor& values) {
    const bool integers = values.dtype == DType::kI8;
    QuantizedTensors tensors{.encoding = integers ? Encoding::kInt8 : Encoding::kFp8,
                             .codes = {.bytes = values.bytes,
                                       .rows = matrix_.rows,
                                       .columns = matrix_.columns,
                                       .transposed = matrix_.transposed,
                                       .is_signed = integers}};
    const std::string inverse = weight_ + "_scale_inv";  // A factor, whatever its name says.
    const std::string name = store_.contains(inverse) ? inverse : member("weight_scale");
    tensors.scales =
        TRY(scales(store_.contains(name) ? name : weight_ + "_scale", matrix_.transposed));
    if (integers && has_zero_points()) {
      tensors.zeros =
          TRY(grid(weight_ + "_zero_point",
                   {.rows = matrix_.rows, .columns = tensors.scales.groups, .is_signed = true}));
    }
    tensors.group_of_column = TRY(group_of_column(weight_ + "_g_idx", tensors.scales));
    ignore_leftovers();
    return tensors;
  }

  // MXFP4 as gpt-oss has it, which is not transposed, unlike the same matrix unquantized.
  Result<QuantizedTensors> blocks_and_scales() {
    const int64_t size = fp4_block_size(Encoding::kMxfp4);
    const std::string name = weight_ + "_blocks";
    const StoredTensor codes = TRY(take(name, {matrix_.rows, matrix_.columns / size, size / 2}));
    TRY(check_dtype(name, codes, DType::kU8));
    if (matrix_.columns % size != 0) return store_.complain(name, "has too few columns");
    return fp4(Encoding::kMxfp4, codes, weight_ + "_scales", /*transposed=*/false);
  }

  Result<QuantizedTensors> compressed_fp4() {
    const StoredTensor codes = TRY(take(weight_ + "_packed", nibbles(false).shape()));
    if (TRY(take(weight_ + "_scale")).dtype != DType::kFp8) {
      return fp4(Encoding::kMxfp4, codes, weight_ + "_scale", false);
    }
    QuantizedTensors tensors = TRY(fp4(Encoding::kNvfp4, codes, weight_ + "_scale", false));
    tensors.scales = TRY(global_scale(weight_ + "_global_scale"));
    tensors.scales.divides = true;
    return tensors;
  }

  Result<QuantizedTensors> modelopt_fp4() {
    const StoredTensor codes = TRY(take(weight_, nibbles(matrix_.transposed).shape()));
    const std::string name = member("weight_scale");
    if (TRY(take(name)).dtype != DType::kFp8) {
      return fp4(Encoding::kMxfp4, codes, name, matrix_.transposed);
    }
    QuantizedTensors tensors = TRY(fp4(Encoding::kNvfp4, codes, name, matrix_.transposed));
    tensors.scales = TRY(global_scale(member("weight_scale_2")));
    return tensors;
  }

  CodeGrid nibbles(bool transposed) const {
    return {.rows = matrix_.rows,
            .columns = matrix_.columns,
            .bits = 4,
            .packing = Packing::kNibbles,
            .transposed = transposed};
  }

  // All but a global scale.
  Result<QuantizedTensors> fp4(Encoding encoding, const StoredTensor& codes,
                               const std::string& scales_name, bool transposed) {
    CodeGrid blocks{.rows = matrix_.rows,
                    .columns = ceil_div(matrix_.columns, fp4_block_size(encoding)),
                    .transposed = transposed};
    const StoredTensor stored = TRY(take(scales_name, blocks.shape()));
    if (encoding == Encoding::kMxfp4 && stored.dtype != DType::kE8M0) {
      TRY(check_dtype(scales_name, stored, DType::kU8));
    }
    blocks.bytes = stored.bytes;
    QuantizedTensors tensors{
        .encoding = encoding, .codes = nibbles(transposed), .block_scales = blocks};
    tensors.codes.bytes = codes.bytes;
    ignore_leftovers();
    return tensors;
  }

  Result<ScaleGrid> global_scale(const std::string& name) {
    ScaleGrid grid = TRY(scales(name, false));
    if (grid.groups != 1) return store_.complain(name, "has more than one value for a row");
    return grid;
  }

  Result<QuantizedTensors> pack_quantized() {
    QuantizedTensors tensors = TRY(packed(weight_ + "_packed", {.packing = Packing::kAlongRow}));
    tensors.scales = TRY(scales(weight_ + "_scale", false));
    if (has_zero_points()) {
      tensors.zeros = TRY(zeros(weight_ + "_zero_point", tensors, {}));
    }
    tensors.group_of_column = TRY(group_of_column(weight_ + "_g_idx", tensors.scales));
    ignore_leftovers();
    return tensors;
  }

  Result<QuantizedTensors> gptq() {
    QuantizedTensors tensors =
        TRY(packed(member("qweight"), {.packing = Packing::kAlongRow, .transposed = true}));
    tensors.scales = TRY(scales(member("scales"), true));
    if (!config_.symmetric) {
      tensors.zeros = TRY(zeros(member("qzeros"), tensors,
                                {.transposed = true, .minus_one = config_.zeros_minus_one}));
    }
    // The makers' kernels follow `g_idx`, whatever the configuration says.
    if (config_.activation_order) TRY(take(member("g_idx")));
    tensors.group_of_column = TRY(group_of_column(member("g_idx"), tensors.scales));
    // AutoGPTQ also wrote a bias of zeros for modules that have none.
    for (const std::string_view name : {"qzeros", "bias"}) store_.ignore(member(name));
    return tensors;
  }

  Result<QuantizedTensors> awq() {
    const CodeGrid form{.packing = Packing::kAlongColumn, .transposed = true, .interleaved = true};
    QuantizedTensors tensors = TRY(packed(member("qweight"), form));
    if (tensors.codes.bits != 4) return store_.complain(member("qweight"), "is not of 4 bits");
    tensors.scales = TRY(scales(member("scales"), true));
    tensors.zeros = TRY(zeros(member("qzeros"), tensors, form));
    return tensors;
  }

  bool has_zero_points() const {
    return config_.asymmetric || (!config_.symmetric && store_.contains(weight_ + "_zero_point"));
  }

  // Back ends scale activations row by row, so static scales for them go unused.
  void ignore_leftovers() {
    for (const std::string_view suffix : {"_shape", "_zero_point"}) {
      store_.ignore(weight_ + std::string(suffix));
    }
    for (const std::string_view name : {"input_scale", "input_global_scale", "input_zero_point",
                                        "activation_scale", "output_zero_point"}) {
      store_.ignore(member(name));
    }
  }

  // Codes in words, of 4 or 8 bits as the tensor's shape shows.
  Result<QuantizedTensors> packed(const std::string& name, CodeGrid form) {
    form.rows = matrix_.rows;
    form.columns = matrix_.columns;
    form.bits = 8;
    if (TRY(take(name)).shape != form.shape()) form.bits = 4;
    return QuantizedTensors{.encoding = form.bits == 4 ? Encoding::kInt4 : Encoding::kInt8,
                            .codes = TRY(grid(name, form))};
  }

  Result<CodeGrid> zeros(const std::string& name, const QuantizedTensors& tensors, CodeGrid form) {
    form.rows = matrix_.rows;
    form.columns = tensors.scales.groups;
    form.bits = tensors.codes.bits;
    form.packing = Packing::kAlongColumn;
    return grid(name, form);
  }

  Result<CodeGrid> grid(const std::string& name, CodeGrid form) {
    const StoredTensor tensor = TRY(take(name, form.shape()));
    TRY(check_dtype(name, tensor, form.packing == Packing::kBytes ? DType::kI8 : DType::kI32));
    form.bytes = tensor.bytes;
    return form;
  }

  Result<ScaleGrid> scales(const std::string& name, bool transposed) {
    StoredTensor tensor = TRY(store_.take(name));
    // One value may serve a whole stack.
    if (tensor.bytes.size() != size_of(tensor.dtype)) tensor = TRY(take(name));
    if (tensor.dtype == DType::kU8) tensor.dtype = DType::kE8M0;  // As MXFP8 stores them.
    if (!is_wide_float(tensor.dtype) && tensor.dtype != DType::kE8M0) {
      TRY(check_dtype(name, tensor, DType::kF32));
    }
    Shape shape = tensor.shape;
    // ModelOpt leaves an axis of 1 after each.
    if (shape.size() == 4 && shape[1] == 1 && shape[3] == 1) shape = {shape[0], shape[2]};
    if (transposed) std::ranges::reverse(shape);
    while (shape.size() > 2 && shape[0] == 1) shape.erase(shape.begin());
    if (shape.size() < 2) shape.resize(2, 1);
    const std::optional<int64_t> rows =
        shape[0] == matrix_.rows ? 1 : sharing(matrix_.rows, shape[0], config_.group_rows);
    const std::optional<int64_t> columns =
        sharing(matrix_.columns, shape[1], config_.group_columns);
    if (shape.size() != 2 || !rows || !columns) {
      return store_.complain(
          name, fmt::format("has the shape {}, which fits no group or block that the configuration "
                            "allows for a matrix of {}",
                            describe(tensor.shape), describe({matrix_.rows, matrix_.columns})));
    }
    return ScaleGrid{tensor, *rows, *columns, shape[1], transposed};
  }

  Result<std::vector<int32_t>> group_of_column(const std::string& name, const ScaleGrid& scales) {
    std::vector<int32_t> groups;
    if (!store_.contains(name)) return groups;
    const StoredTensor tensor = TRY(take(name, {matrix_.columns}));
    TRY(check_dtype(name, tensor, DType::kI32));
    groups.resize(matrix_.columns);
    std::memcpy(groups.data(), tensor.bytes.data(), tensor.bytes.size());
    bool consecutive = true;
    for (int64_t column = 0; column < matrix_.columns; ++column) {
      if (groups[column] < 0 || groups[column] >= scales.groups) {
        return store_.complain(name, fmt::format("names the group {}, but there are {}",
                                                 groups[column], scales.groups));
      }
      consecutive = consecutive && groups[column] == column / scales.columns_per_scale;
    }
    if (consecutive) groups.clear();
    return groups;
  }

  Result<void> check_dtype(const std::string& name, const StoredTensor& tensor,
                           DType wanted) const {
    if (tensor.dtype == wanted) return {};
    return store_.complain(name, fmt::format("is {}, but its format calls for {}",
                                             name_of(tensor.dtype), name_of(wanted)));
  }

  // These two return the matrix's own part of a stack.

  Result<StoredTensor> take(const std::string& name) {
    StoredTensor tensor = TRY(store_.take(name));
    if (!matrix_.in_stack) return tensor;
    const auto [index, count] = *matrix_.in_stack;
    if (tensor.shape.empty() || tensor.shape[0] != count) {
      return store_.complain(name, fmt::format("has the shape {}, but there are {} experts",
                                               describe(tensor.shape), count));
    }
    const size_t bytes = tensor.bytes.size() / count;
    tensor.bytes = tensor.bytes.subspan(index * bytes, bytes);
    tensor.shape.erase(tensor.shape.begin());
    return tensor;
  }

  Result<StoredTensor> take(const std::string& name, Shape shape) {
    if (!matrix_.in_stack) return store_.take(name, shape);
    shape.insert(shape.begin(), matrix_.in_stack->count);
    TRY(store_.take(name, shape));
    return take(name);
  }

  TensorStore& store_;
  const QuantizationConfig& config_;
  const StoredMatrix& matrix_;
  bool is_bare_;
  std::string weight_;
};

}  // namespace

Result<Source> open_matrix(TensorStore& store, const QuantizationConfig& quantization,
                           const StoredMatrix& matrix, const Window& window, DType float_type,
                           bool biased) {
  MatrixReader reader(store, quantization, matrix);
  if (matrix.interleaved_rows == 0) return reader.open(window, float_type, biased);
  Window all_rows = window;
  all_rows.rows = {0, matrix.rows};
  return deinterleaved(TRY(reader.open(all_rows, float_type, biased)), matrix.interleaved_rows,
                       window.rows);
}

}  // namespace relight::checkpoint
