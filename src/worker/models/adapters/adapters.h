#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>

#include "common/base/files/folder.h"
#include "common/base/memory/vault.h"
#include "worker/models/adapters/table_fingerprints.h"
#include "worker/models/adapters/targets.h"
#include "worker/models/load_record.h"

namespace relight::models {

// The adapters that one rank has loaded. The vault keeps all that is worked out for each, so the
// next worker reads none of their matrices.
class Adapters {
 public:
  Adapters(const AdapterTargets& targets, DType float_type, Vault& vault,
           backend::AdapterStorage& storage)
      : targets_(targets), float_type_(float_type), vault_(vault), storage_(storage) {}

  // Comes first, while the model's tensors can be read.
  Result<void> take_fingerprints(checkpoint::TensorStore* model, LoadRecord& record,
                                 const checkpoint::QuantizationConfig& quantization);

  // A failure changes nothing.
  Result<void> load(int32_t id, const Folder& folder, int32_t max_rank);
  // Frees all others, those that earlier workers left included.
  Result<void> keep_only(std::span<const int32_t> ids);

 private:
  const AdapterTargets& targets_;
  DType float_type_;
  Vault& vault_;
  backend::AdapterStorage& storage_;
  std::map<std::string, TableFingerprints> fingerprints_;
  std::set<int32_t> loaded_;
};

}  // namespace relight::models
