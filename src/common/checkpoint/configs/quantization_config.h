#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace relight::checkpoint {

class Fields;

enum class QuantizedFormat : uint8_t {
  kNone,
  kFp8,
  kCompressedTensors,
  kGptq,
  kAwq,
  kMxfp4,
  kModelOpt
};

// What cannot be told from the tensors. Those say which modules are quantized, and to how many
// bits, so the makers' lists of patterns and exceptions need no interpreting.
struct QuantizationConfig {
  QuantizedFormat format = QuantizedFormat::kNone;
  std::string method;  // `quant_method`, as vLLM's --quantization names it. Empty for kNone.

  // How many rows, and how many columns, share a scale in some module, other than one or all.
  std::vector<int32_t> group_rows;
  std::vector<int32_t> group_columns;

  bool symmetric = true;          // No module has zero points that matter.
  bool asymmetric = false;        // Every module has them.
  bool zeros_minus_one = false;   // Version 1 of GPTQ.
  bool activation_order = false;  // GPTQ: the columns of a group are scattered.
};

// From `quantization_config` in config.json, or from the file that older tools wrote instead.
QuantizationConfig read_quantization_config(const Fields& fields);

}  // namespace relight::checkpoint
