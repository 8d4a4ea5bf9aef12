#include "common/checkpoint/configs/quantization_config.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "common/checkpoint/configs/fields.h"

namespace relight::checkpoint {
namespace {

constexpr int32_t kUsualFp8Block = 128;
constexpr int32_t kMxfp8Block = 32;

void note_group_size(const Fields& fields, std::string_view key, QuantizationConfig& config) {
  const int32_t size = fields.integer(key, -1, Fields::kLargest, -1);
  if (size > 0) config.group_columns.push_back(size);
}

void note_block(const Fields& fields, std::string_view key, QuantizationConfig& config) {
  if (!fields.has(key)) return;
  const std::vector<int32_t> block = fields.indices(key);
  if (block.size() != 2 || block[0] == 0 || block[1] == 0) {
    fields.reject(key, "it must be a number of rows and a number of columns");
    return;
  }
  config.group_rows.push_back(block[0]);
  config.group_columns.push_back(block[1]);
}

void read_fp8(const Fields& fields, QuantizationConfig& config) {
  config.format = QuantizedFormat::kFp8;
  const std::string type = fields.text("fmt", "e4m3");
  if (type != "e4m3" && type != "float8_e4m3fn") fields.reject("fmt", "Relight supports only e4m3");
  if (fields.text("expert_dtype", "fp8") != "fp8") {
    fields.reject("expert_dtype", "Relight supports only fp8");
  }
  note_block(fields, "weight_block_size", config);
  if (config.group_rows.empty()) config.group_rows = config.group_columns = {kUsualFp8Block};
}

void check_modelopt_algorithm(const Fields& fields) {
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"", "MIXED_PRECISION", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "FP8_BLOCK_SCALES",
       "W8A16_FP8", "MXFP8", "NVFP4", "W4A16_NVFP4", "MXFP4", "W4A16_MXFP4", "W4A8_MXFP4_FP8"});
  std::string algorithm = fields.text("quant_algo", "");  // Empty if only KV is quantized.
  for (char& c : algorithm) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  if (std::ranges::count(kKnown, algorithm) == 0) {
    fields.reject("quant_algo", "Relight supports ModelOpt's FP8, MXFP8, NVFP4 and MXFP4");
  }
}

// hf_quant_config.json keeps one level down what config.json has at the top.
void read_modelopt(const Fields& outer, QuantizationConfig& config) {
  const Fields fields = outer.has("quantization") ? outer.object("quantization") : outer;
  config.format = QuantizedFormat::kModelOpt;
  config.method = "modelopt";
  config.group_rows = {kUsualFp8Block};
  config.group_columns = {kUsualFp8Block, kMxfp8Block};
  check_modelopt_algorithm(fields);
  const Fields layers = fields.object("quantized_layers");
  for (const std::string& name : layers.keys()) check_modelopt_algorithm(layers.object(name));
}

void check_compressed_format(const Fields& fields) {
  const std::string format = fields.text("format", "dense");
  for (const std::string_view known :
       {"float-quantized", "int-quantized", "naive-quantized", "pack-quantized",
        "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision",
        "dense"}) {
    if (format == known) return;
  }
  fields.reject(
      "format",
      "Relight supports float-quantized, int-quantized, pack-quantized, NVFP4, MXFP4 and MXFP8");
}

void read_compressed_weights(const Fields& weights, QuantizationConfig& config) {
  const int32_t bits = weights.size("num_bits", 8);
  if (bits != 8 && bits != 4) weights.reject("num_bits", "Relight supports 4 and 8 bits");
  const std::string type = weights.text("type", "int");
  if (type != "int" && type != "float") weights.reject("type", "it must be int or float");
  note_group_size(weights, "group_size", config);
  note_block(weights, "block_structure", config);
  const bool symmetric = weights.flag("symmetric", true);
  if (type == "float" && !symmetric) weights.reject("symmetric", "floats have no zero points");
  config.symmetric &= symmetric;
  config.asymmetric &= !symmetric;
}

void read_compressed_tensors(const Fields& fields, QuantizationConfig& config) {
  config.format = QuantizedFormat::kCompressedTensors;
  config.asymmetric = true;
  check_compressed_format(fields);
  fields.reject_if_set("transform_config");
  fields.reject_if_set("moe_sparsity_config");
  check_compressed_format(fields.object("sparsity_config"));
  const Fields groups = fields.object("config_groups");
  for (const std::string& name : groups.keys()) {
    const Fields group = groups.object(name);
    check_compressed_format(group);
    if (group.has("weights")) read_compressed_weights(group.object("weights"), config);
  }
}

// The settings of a GPTQ or AWQ checkpoint as a whole, or its exceptions for some modules.
void read_integer_settings(const Fields& fields, QuantizationConfig& config) {
  const std::string_view bits_key = fields.has("w_bit") ? "w_bit" : "bits";
  const int32_t bits = fields.size(bits_key, 4);
  if (bits >= 16) return;  // Left unquantized.
  if (bits != 4 && (bits != 8 || config.format == QuantizedFormat::kAwq)) {
    fields.reject(bits_key, "Relight supports GPTQ with 4 or 8 bits, and AWQ with 4");
  }
  if (!fields.text("data_type", "int").starts_with("int")) {
    fields.reject("data_type", "Relight supports only integers in this format");
  }
  note_group_size(fields, fields.has("q_group_size") ? "q_group_size" : "group_size", config);
  config.symmetric &= fields.flag("sym", true);
  config.activation_order |= fields.flag("desc_act");
}

void read_packed_integers(const Fields& fields, QuantizedFormat format,
                          QuantizationConfig& config) {
  config.format = format;
  config.symmetric = format == QuantizedFormat::kGptq && fields.flag("sym");
  read_integer_settings(fields, config);
  for (const std::string_view key : {"dynamic", "extra_config"}) {
    const Fields exceptions = fields.object(key);
    for (const std::string& pattern : exceptions.keys()) {
      if (exceptions.is_set(pattern)) read_integer_settings(exceptions.object(pattern), config);
    }
  }
  for (const std::string_view key :
       {"rotation", "rotation_config", "adapter", "is_marlin_format"}) {
    fields.reject_if_set(key);
  }
}

void read_gptq(const Fields& fields, QuantizationConfig& config) {
  read_packed_integers(fields, QuantizedFormat::kGptq, config);
  const std::string_view key = fields.has("checkpoint_format") ? "checkpoint_format" : "format";
  const std::string layout = fields.text(key, "gptq");
  if (layout != "gptq" && layout != "gptq_v2") fields.reject(key, "it must be gptq or gptq_v2");
  config.zeros_minus_one = layout == "gptq";
}

void read_awq(const Fields& fields, QuantizationConfig& config) {
  read_packed_integers(fields, QuantizedFormat::kAwq, config);
  const std::string version = fields.text("version", "gemm");
  if (version != "gemm" && version != "GEMM") fields.reject("version", "it must be gemm");
}

void read_auto_round(const Fields& fields, QuantizationConfig& config) {
  const std::string packing = fields.text("packing_format", "auto_round:auto_gptq");
  if (packing == "auto_round:auto_gptq") {
    read_gptq(fields, config);
  } else if (packing == "auto_round:auto_awq") {
    read_awq(fields, config);
  } else if (packing == "auto_round" || packing == "auto_round:gptqmodel") {
    read_packed_integers(fields, QuantizedFormat::kGptq, config);  // Zero points as they are.
  } else {
    fields.reject("packing_format", "Relight supports only the GPTQ and AWQ packings");
  }
}

}  // namespace

QuantizationConfig read_quantization_config(const Fields& fields) {
  QuantizationConfig config;
  if (fields.keys().empty()) return config;
  // AutoAWQ's, AutoGPTQ's and ModelOpt's own files did not name their method.
  config.method = fields.has("quant_method") ? fields.text("quant_method")
                  : fields.has("w_bit")      ? "awq"
                  : fields.has("bits")       ? "gptq"
                  : fields.has("quant_algo") || fields.has("quantization") ? "modelopt"
                                                                           : "";
  if (config.method == "fp8") {
    read_fp8(fields, config);
  } else if (config.method == "compressed-tensors") {
    read_compressed_tensors(fields, config);
  } else if (config.method == "gptq") {
    read_gptq(fields, config);
  } else if (config.method == "awq") {
    read_awq(fields, config);
  } else if (config.method == "auto-round") {
    read_auto_round(fields, config);
  } else if (config.method == "mxfp4" || config.method == "gpt_oss_mxfp4") {
    config = {.format = QuantizedFormat::kMxfp4, .method = "mxfp4"};
  } else if (config.method.starts_with("modelopt")) {
    read_modelopt(fields, config);
  } else {
    fields.reject("quant_method",
                  "the schemes that Relight supports are fp8, compressed-tensors, modelopt, mxfp4, "
                  "gptq, awq and "
                  "auto-round; serve the unquantized model with --quantization instead");
  }
  return config;
}

}  // namespace relight::checkpoint
