// No file of a checkpoint may crash its reader. An input is a fixture's name, a config.json and a
// safetensors header, with zero bytes between. The tensors' data are that fixture's.

#include <algorithm>
#include <map>

#include "common/base/check.h"
#include "common/checkpoint/adapter.h"
#include "common/checkpoint/configs/generation_config.h"
#include "common/checkpoint/configs/model_config.h"
#include "common/checkpoint/matrices/dequantize.h"
#include "common/checkpoint/matrices/stored_matrix.h"
#include "common/checkpoint/safetensors.h"
#include "tests/support/checkpoint_copy.h"
#include "worker/models/registry.h"

namespace relight::checkpoint {
namespace {

using models::read_model_config;

struct Seeds {
  TempFolder corpus;
  std::map<std::string, std::string, std::less<>> data;

  Seeds() {
    for (const auto& folder : std::filesystem::directory_iterator(fixture(""))) {
      const Result<std::string> file = read_file(folder.path() / "model.safetensors");
      if (!file) continue;
      const std::string name = folder.path().filename();
      auto [header, tensors] = split_safetensors(*file);
      const std::string config = must(read_file(folder.path() / "config.json"));
      corpus.write(name, fmt::format("{1}{0}{2}{0}{3}", '\0', name, config, header));
      data[name] = std::move(tensors);
    }
  }
};

Seeds& seeds() {
  static Seeds all;
  return all;
}

std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

void read_a_matrix(const ModelConfig& config, TensorStore& store) {
  const StoredMatrix matrix{.module = "model.layers.0.mlp.down_proj",
                            .rows = config.hidden_size,
                            .columns = config.fields().size("intermediate_size")};
  for (const int64_t first : {int64_t{0}, matrix.columns / 2}) {
    const Window window{{0, matrix.rows}, {first, matrix.columns}};
    if (const auto source = open_matrix(store, config.quantization, matrix, window, DType::kBF16)) {
      read_floats(**source);
    }
  }
}

void fuzz(std::string_view input) {
  static const TempFolder folder;
  static_cast<void>(parse_safetensors(std::as_bytes(std::span(input))));
  const auto data = seeds().data.find(take_part(input));
  const std::string_view settings = take_part(input);
  const std::string weights =
      safetensors_file(input, data != seeds().data.end() ? data->second : "");

  if (const auto tensors = parse_safetensors(std::as_bytes(std::span(weights)))) {
    size_t bytes = 0;
    for (const NamedTensor& named : *tensors) bytes += named.tensor.bytes.size();
    RELIGHT_CHECK(bytes <= weights.size());
  }

  folder.write("config.json", settings);
  folder.write("adapter_config.json", settings);
  folder.write("model.safetensors", weights);
  static_cast<void>(read_generation_config(folder.path()));
  static_cast<void>(read_adapter(folder.path(), 16));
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

// Adds the seeds to the command line, as one more corpus.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  static std::string corpus = relight::checkpoint::seeds().corpus.path();
  static std::vector<char*> arguments(*argv, *argv + *argc);
  const auto is_folder = [](const char* word) { return std::filesystem::is_directory(word); };
  if (std::ranges::any_of(arguments, is_folder)) {  // And not one input that is being run again.
    arguments.push_back(corpus.data());
    *argc = static_cast<int>(arguments.size());
    *argv = arguments.data();
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  relight::checkpoint::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
