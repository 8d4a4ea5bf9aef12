#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/result.h"
#include "common/checkpoint/tensor_store.h"

namespace relight::checkpoint {

inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";

// What an adapter does to one module. The strings name tensors, and are empty if there are none.
struct ModuleChange {
  // First, other weights may take the place of the model's.
  std::string weight;
  std::string bias;
  std::string base_weight;  // If it has no `weight`. A tied module shares this one.

  // Then other rows may take the place of some.
  std::string token_rows;
  std::vector<int32_t> tokens;

  // Then scale × b × a is added. For embeddings, `a` is [rank, tokens] and `b` is [size, rank].
  std::string a;
  std::string b;
  bool is_lookup = false;
  int32_t rank = 0;
  float scale = 1;

  std::string any_tensor;  // For messages.
};

// A PEFT adapter.
struct Adapter {
  TensorStore tensors;
  std::map<std::string, ModuleChange, std::less<>> modules;  // As the model names them.
  bool keeps_ties = false;  // A head that is tied to the embeddings shares their `weight` too.
};

// Fails, by name, on a rank above `max_rank`, an option or a tensor that Relight would not honour,
// or a file that is absent or damaged. Whether the tensors fit the model is for the worker to say.
Result<Adapter> read_adapter(const Folder& folder, int32_t max_rank);

}  // namespace relight::checkpoint
