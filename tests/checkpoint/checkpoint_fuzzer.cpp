// No file of a checkpoint may crash its reader. An input is config.json, a zero byte, and then
// model.safetensors, so a fixture's two files make a seed.

#include "base/check.h"
#include "checkpoint/adapter_config.h"
#include "checkpoint/generation_config.h"
#include "checkpoint/model_config.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/stored_matrix.h"
#include "tests/checkpoint/dequantize.h"
#include "tests/support/temp_folder.h"

namespace relight::checkpoint {
namespace {

void read_a_matrix(const ModelConfig& config, TensorStore& store) {
  const StoredMatrix matrix{.module = "model.layers.0.mlp.down_proj",
                            .rows = config.hidden_size,
                            .columns = config.intermediate_size};
  for (const int64_t first : {int64_t{0}, matrix.columns / 2}) {
    const Window window{{0, matrix.rows}, {first, matrix.columns}};
    if (const auto source = open_matrix(store, config.quantization, matrix, window, DType::kBF16)) {
      dequantize(**source, window.columns.size());
    }
  }
}

void fuzz(std::string_view input) {
  static const TempFolder folder;
  const std::string_view settings = input.substr(0, input.find('\0'));
  const std::string_view weights = input.substr(std::min(settings.size() + 1, input.size()));

  if (const auto tensors = parse_safetensors(std::as_bytes(std::span(weights)))) {
    size_t bytes = 0;
    for (const NamedTensor& named : *tensors) bytes += named.tensor.bytes.size();
    RELIGHT_CHECK(bytes <= weights.size());
  }

  folder.write("config.json", settings);
  folder.write("adapter_config.json", settings);
  folder.write("model.safetensors", weights);
  static_cast<void>(read_generation_config(folder.path()));
  static_cast<void>(read_adapter_config(folder.path(), 16));
  const Result<ModelConfig> config = read_model_config(folder.path());
  if (!config) return;
  RELIGHT_CHECK(config->default_max_length >= 1 &&
                config->default_max_length <= config->max_length);
  RELIGHT_CHECK(check_split(*config, 1, 1));
  if (Result<TensorStore> store = TensorStore::open_folder(folder.path())) {
    read_a_matrix(*config, *store);
  }
}

}  // namespace
}  // namespace relight::checkpoint

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  relight::checkpoint::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
