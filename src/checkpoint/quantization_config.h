#pragma once

#include <cstdint>
#include <string>

namespace relight::checkpoint {

class Fields;

enum class QuantizedFormat : uint8_t { kNone, kFp8, kCompressedTensors, kGptq, kAwq };

// What cannot be told from the tensors. Those say which modules are quantized, and to how many
// bits, so the makers' lists of patterns and exceptions need no interpreting.
struct QuantizationConfig {
  QuantizedFormat format = QuantizedFormat::kNone;
  std::string method;  // `quant_method`, as vLLM's --quantization names it. Empty for kNone.

  // The weights that share a scale, if the config fixes it; 0 if not.
  int32_t group_rows = 0;
  int32_t group_columns = 0;

  bool symmetric = false;         // kGptq: every stored zero point is the middle code.
  bool zeros_minus_one = false;   // kGptq: version 1 of the format.
  bool activation_order = false;  // kGptq: `g_idx` may be scattered.
};

// From `quantization_config` in config.json, or from the file that older tools wrote instead.
QuantizationConfig read_quantization_config(const Fields& fields);

}  // namespace relight::checkpoint
