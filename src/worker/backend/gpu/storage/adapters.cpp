#include "worker/backend/gpu/storage/adapters.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "common/base/check.h"
#include "worker/backend/gpu/plan/packing.h"

namespace relight::backend::gpu {

// Puts things end to end from `start`. Without a start it only measures them.
class Adapters::Layout {
 public:
  Layout(Context& context, std::byte* start, bool writes)
      : context_(context), writer_(context), start_(start), writes_(writes) {}

  size_t bytes() const { return bytes_; }

  Result<Matrix> add(const MatrixSource& source) {
    std::byte* place = take(packed_layout(source.layout(), context_.traits.packing).bytes);
    if (place == nullptr) return Matrix();
    if (writes_) TRY(writer_.write(source, place));
    return view_of(source.layout(), context_.traits.packing, place);
  }

  template <typename T>
  Result<const T*> add(const std::vector<T>& values) {
    std::byte* place = take(values.size() * sizeof(T));
    if (writes_) TRY(context_.queue.write_now(place, values.data(), values.size() * sizeof(T)));
    return reinterpret_cast<const T*>(place);
  }

 private:
  std::byte* take(size_t bytes) {
    const size_t offset = std::exchange(bytes_, bytes_ + round_up(bytes, Arena::kAlignment));
    return start_ == nullptr ? nullptr : start_ + offset;
  }

  Context& context_;
  MatrixWriter writer_;
  std::byte* start_;
  bool writes_;
  size_t bytes_ = 0;
};

Result<void> Adapters::lay_out(Adapter& adapter, const AdapterParts& parts, Layout& layout) const {
  adapter.updates.clear();
  for (const auto& [target, rows, values] : parts.replacements) {
    Matrix& matrix = adapter.replacements[target];
    matrix = TRY(layout.add(*values));
    matrix.output_order = TRY(layout.add(rows));
  }
  for (const LoraUpdate& update : parts.updates) {
    RELIGHT_CHECK(update.b->layout().columns <= context_.config.max_lora_rank);
    Update& added = adapter.updates.emplace_back(
        Update{.target = update.target, .first_row = static_cast<int32_t>(update.first_row)});
    added.a = TRY(layout.add(*update.a));
    added.b = TRY(layout.add(*update.b));
    added.b.gain = update.scale;
  }
  for (const auto& [target, values] : parts.vectors) {
    adapter.vectors[target.data] = TRY(layout.add(values));
  }
  return {};
}

// The vault gets the memory only once it is filled, so what it has is complete.
Result<void> Adapters::attach(Adapter& adapter, const std::string& name,
                              const AdapterParts& parts) {
  Vault& vault = context_.services.vault;
  const int kept = TRY(vault.find(name));
  UniqueFd fresh;
  if (kept < 0) fresh = TRY(adapter.memory->create_chunk());
  TRY(adapter.memory->map_chunk(0, kept < 0 ? fresh.get() : kept));
  Layout layout(context_, adapter.memory->base(), /*writes=*/kept < 0);
  TRY(lay_out(adapter, parts, layout));
  TRY(adapter.memory->protect(1, Access::kReadOnly));
  return kept < 0 ? vault.keep(name, std::move(fresh)) : Result<void>();
}

Result<void> Adapters::load(int32_t id, const std::string& name, const AdapterParts& parts) {
  RELIGHT_CHECK(!adapters_.contains(id));
  Adapter adapter;
  Layout measured(context_, nullptr, /*writes=*/false);
  TRY(lay_out(adapter, parts, measured));
  if (measured.bytes() > 0) {
    adapter.memory = TRY(context_.memory.one_chunk(measured.bytes()));
    const int64_t bytes = adapter.memory->chunk_bytes();
    TRY(context_.memory.budget.take_buffer(bytes));
    if (Result<void> attached = attach(adapter, name, parts); !attached) {
      context_.memory.budget.return_buffer(bytes);
      return attached;
    }
  }
  adapters_.emplace(id, std::move(adapter));
  return {};
}

void Adapters::unload(int32_t id) {
  const int64_t before = bytes();
  adapters_.erase(id);
  context_.memory.budget.return_buffer(before - bytes());
}

Result<void> Adapters::publish() {
  using UpdatedRows = std::tuple<AdaptedWeight, int32_t, int32_t>;
  std::map<AdaptedWeight, std::vector<Matrix>> replacements;
  std::map<UpdatedRows, std::vector<Matrix>> a_tables;
  std::map<UpdatedRows, std::vector<Matrix>> b_tables;
  std::map<const float*, std::vector<const float*>> vectors;
  indices_.clear();
  size_t table_bytes = 0;
  for (const auto& [id, adapter] : adapters_) {
    const auto index = static_cast<int32_t>(indices_.size());
    indices_[id] = index;
    const auto enter = [&](auto& table, auto entry) {
      if (table.empty()) table_bytes += Packet::room_for<decltype(entry)>(adapters_.size());
      table.resize(adapters_.size());
      table[index] = entry;
    };
    for (const auto& [target, matrix] : adapter.replacements) enter(replacements[target], matrix);
    for (const auto& [target, first_row, a, b] : adapter.updates) {
      enter(a_tables[{target, first_row, b.rows}], a);
      enter(b_tables[{target, first_row, b.rows}], b);
    }
    for (const auto& [target, values] : adapter.vectors) enter(vectors[target], values);
  }

  changes_.clear();
  vectors_.clear();
  if (table_bytes == 0) return {};
  TRY(tables_.reserve(context_.memory, table_bytes));
  Packet packet;
  const auto place = [&](const auto& table) { return packet.add(table).in(tables_.data()); };
  for (const auto& [target, table] : replacements) {
    changes_[target].replacements = place(table);
    changes_[target].most_replaced = std::ranges::max(table, {}, &Matrix::rows).rows;
  }
  for (const auto& [key, table] : a_tables) {
    const auto& [target, first_row, rows] = key;
    changes_[target].updates.push_back({first_row, rows, place(table), place(b_tables[key])});
  }
  for (const auto& [target, table] : vectors) vectors_[target] = place(table);
  return context_.queue.write_now(tables_.data(), packet.bytes().data(), packet.bytes().size());
}

const WeightChanges* Adapters::changes(AdaptedWeight target) const {
  const auto found = changes_.find(target);
  return found == changes_.end() ? nullptr : &found->second;
}

const float* const* Adapters::replacements(Vector target) const {
  const auto found = vectors_.find(target.data);
  return found == vectors_.end() ? nullptr : found->second;
}

int64_t Adapters::bytes() const {
  int64_t total = 0;
  for (const auto& [id, adapter] : adapters_) {
    if (adapter.memory) total += adapter.memory->chunk_bytes();
  }
  return total;
}

int64_t Adapters::room_for_more(const Weights& weights) const {
  constexpr int64_t kMostParts = 3;
  constexpr int64_t kUsualGranularity = 2 * kMiB;
  int64_t values_a_rank = 0;
  for (const PackedWeight& weight : weights.all()) {
    if (weight.experts > 0) continue;
    values_a_rank += weight.matrix.rows + kMostParts * weight.matrix.columns;
  }
  const BackendConfig& config = context_.config;
  const auto each = static_cast<int64_t>(values_a_rank * round_up(config.max_lora_rank, kRun) *
                                         size_of(config.dtype));
  return config.max_loras * round_up(each, kUsualGranularity);
}

}  // namespace relight::backend::gpu
