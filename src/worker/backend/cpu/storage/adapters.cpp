#include "worker/backend/cpu/storage/adapters.h"

#include <algorithm>
#include <utility>

#include "common/base/check.h"

namespace relight::backend::cpu {

std::vector<AdapterStore::Packing> AdapterStore::lay_out(const AdapterParts& parts,
                                                         Adapter& adapter) const {
  const Kernels& kernels = context_.kernels;
  std::vector<Packing> packings;
  for (const auto& [target, rows, values] : parts.replacements) {
    const bool gated = packed(*target.weight).use == WeightUse::kGated;
    const WeightUse use = target.is_lookup ? WeightUse::kTable
                          : gated          ? WeightUse::kGated
                                           : WeightUse::kLinear;
    WeightChanges& changes = adapter.weights[target];
    changes.replaced_rows = rows;
    packings.push_back(
        {&changes.replacement.emplace(values->layout(), use, kernels), values.get()});
  }
  for (const LoraUpdate& update : parts.updates) {
    RELIGHT_CHECK(update.b->layout().columns <= context_.config.max_lora_rank);
    const WeightUse use = update.target.is_lookup ? WeightUse::kTable : WeightUse::kLinear;
    WeightChanges::Update& added = adapter.weights[update.target].updates.emplace_back(
        WeightChanges::Update{update.first_row,
                              {update.a->layout(), use, kernels},
                              {update.b->layout(), WeightUse::kLinear, kernels, update.scale}});
    packings.push_back({&added.a, update.a.get()});
    packings.push_back({&added.b, update.b.get()});
  }
  return packings;
}

Result<void> AdapterStore::load(int32_t id, const std::string& name, const AdapterParts& parts) {
  RELIGHT_CHECK(context_.config.max_loras > 0 && !adapters_.contains(id));
  Adapter adapter;
  for (const auto& [target, values] : parts.vectors) adapter.vectors[target.data] = values;
  const std::vector<Packing> packings = lay_out(parts, adapter);
  const auto place_at = [&](std::byte* next) {
    for (const Packing& each : packings) {
      each.matrix->place_at(std::exchange(next, next + each.matrix->bytes()));
    }
  };
  const auto pack = [&](std::span<std::byte> memory) {
    place_at(memory.data());
    for (const Packing& each : packings) {
      context_.for_each(each.matrix->panels(), [&](int64_t panel, int /*thread*/) {
        each.matrix->pack_panel(panel, *each.source);
      });
    }
  };
  int64_t bytes = 0;
  for (const Packing& each : packings) bytes += each.matrix->bytes();
  if (bytes > 0) {
    TRY(context_.memory.charge(Purpose::kWeights, bytes));
    Result<Mapping> memory = find_or_fill(vault_, name, bytes, pack);
    if (!memory) {
      context_.memory.refund(Purpose::kWeights, bytes);
      return memory.error();
    }
    adapter.memory = *std::move(memory);
    place_at(adapter.memory.bytes().data());
  }
  adapters_.emplace(id, std::move(adapter));
  return {};
}

void AdapterStore::unload(int32_t id) {
  context_.memory.refund(Purpose::kWeights, std::ssize(adapters_.at(id).memory.bytes()));
  adapters_.erase(id);
}

const AdapterStore::Adapter* AdapterStore::adapter_of(int64_t row) const {
  const auto found = adapters_.find(context_.sequence_of(row).adapter);
  return found == adapters_.end() ? nullptr : &found->second;
}

const WeightChanges* AdapterStore::changes(int64_t row, AdaptedWeight target) const {
  const Adapter* adapter = adapter_of(row);
  if (adapter == nullptr) return nullptr;
  const auto found = adapter->weights.find(target);
  return found == adapter->weights.end() ? nullptr : &found->second;
}

Norm AdapterStore::adapted(int64_t row, Norm norm) const {
  const Adapter* adapter = adapter_of(row);
  if (adapter == nullptr) return norm;
  for (Vector* vector : {&norm.scale, &norm.bias}) {
    const auto found = adapter->vectors.find(vector->data);
    if (found != adapter->vectors.end()) vector->data = found->second.data();
  }
  return norm;
}

int64_t AdapterStore::bytes_for_more(const WeightStore& store) const {
  constexpr int kMostFused = 3;  // Q, K and V each have an `a` of their own.
  const BackendConfig& config = context_.config;
  int64_t values = 0;
  for (const PackedWeight& weight : store.weights()) {
    if (weight.is_experts) continue;
    values += (kMostFused * weight.matrix().columns() + weight.matrix().rows()) *
              round_up(config.max_lora_rank, kPanelWidth);
  }
  auto bytes = static_cast<int64_t>(config.max_loras * values * size_of(config.dtype));
  for (const auto& [id, adapter] : adapters_) bytes -= std::ssize(adapter.memory.bytes());
  return std::max<int64_t>(bytes, 0);
}

}  // namespace relight::backend::cpu
