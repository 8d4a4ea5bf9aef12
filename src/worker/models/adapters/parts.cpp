#include "worker/models/adapters/parts.h"

#include <algorithm>
#include <map>

#include "common/checkpoint/matrices/composed_matrix.h"

namespace relight::models {
namespace {

using checkpoint::ModuleChange;
using checkpoint::Source;
using checkpoint::StoredMatrix;
using checkpoint::Window;
using Changes = std::map<std::string, ModuleChange>;

// In PEFT a tied head and the embeddings are one parameter, until modules_to_save copies either.
void follow_ties(ModuleChange& tokens, ModuleChange& head, bool keeps_ties) {
  if (keeps_ties && head.weight.empty()) head.weight = tokens.weight;
  if (head.base_weight.empty()) head.base_weight = tokens.base_weight;
  if (tokens.base_weight.empty()) tokens.base_weight = head.base_weight;
  if (head.tokens.empty() && !tokens.token_rows.empty()) {
    head.token_rows = tokens.token_rows;
    head.tokens = tokens.tokens;
  }
}

class AdapterCutter {
 public:
  AdapterCutter(checkpoint::Adapter& adapter, const AdapterTargets& targets, DType float_type,
                ChangedRows changed_rows)
      : adapter_(adapter),
        tensors_(adapter.tensors),
        targets_(targets),
        float_type_(float_type),
        changed_rows_(changed_rows) {}

  Result<backend::AdapterParts> cut() {
    const Changes changes = TRY(changes_by_target());
    for (const auto& [name, change] : changes) {
      if (const auto norm = targets_.norms.find(name); norm != targets_.norms.end()) {
        TRY(replace_norm(norm->second, change));
        continue;
      }
      const AdapterTargets::Matrix& matrix = targets_.matrices.at(name);
      const bool is_table = name == targets_.tokens || name == targets_.head;
      TRY(is_table ? replace_table_rows(name, matrix, change) : replace_projection(matrix, change));
      if (!change.a.empty()) TRY(add_update(matrix, change, /*is_lookup=*/name == targets_.tokens));
    }
    for (auto& [target, replaced] : replaced_) TRY(add_replacement(target, std::move(replaced)));
    return std::move(parts_);
  }

 private:
  // The rows of one weight that come from saved tensors.
  struct Replaced {
    std::vector<Source> sources;
    std::map<int32_t, checkpoint::RowOfPart> rows;
    int64_t gated_rows = 0;
    std::string any_tensor;

    int32_t add(Source source) {
      sources.push_back(std::move(source));
      return static_cast<int32_t>(sources.size()) - 1;
    }
  };

  Result<Changes> changes_by_target() const {
    Changes changes;
    for (const auto& [module, change] : adapter_.modules) {
      const std::string name = targets_.name_in_checkpoint(module);
      if (!targets_.matrices.contains(name) && !targets_.norms.contains(name)) {
        return tensors_.complain(
            change.any_tensor,
            "is not for what Relight adapts in this model: the embeddings, the head, the "
            "projections of mixers and of dense MLPs, and the norms around those");
      }
      if (!changes.try_emplace(name, change).second) {
        return tensors_.complain(change.any_tensor, "is for a module that it also names otherwise");
      }
    }
    const auto head = targets_.matrices.find(targets_.head);
    if (head != targets_.matrices.end() &&
        head->second.stored.module == targets_.matrices.at(targets_.tokens).stored.module) {
      follow_ties(changes[targets_.tokens], changes[targets_.head], adapter_.keeps_ties);
    }
    return changes;
  }

  Replaced& replaced_in(backend::AdaptedWeight target) {
    for (auto& [known, replaced] : replaced_) {
      if (known == target) return replaced;
    }
    return replaced_.emplace_back(target, Replaced()).second;
  }

  Error out_of_place(const std::string& tensor) const {
    return tensors_.complain(tensor, "is of a kind that Relight cannot apply to that module");
  }

  // `form` says how the tensor is stored, but for its name.
  Result<Source> open(std::string_view tensor, StoredMatrix form, const Window& window,
                      bool biased = false) {
    constexpr std::string_view kEnding = ".weight";
    form.module =
        tensor.substr(0, tensor.size() - (tensor.ends_with(kEnding) ? kEnding.size() : 0));
    return checkpoint::open_matrix(tensors_, {}, form, window, float_type_, biased);
  }

  // Every stage checks every module, so that all refuse alike.
  Result<void> check(const std::string& tensor, const StoredMatrix& form, bool biased = false) {
    TRY(open(tensor, form, {{0, form.rows}, {0, form.columns}}, biased));
    return {};
  }

  Result<void> add_update(const AdapterTargets::Matrix& matrix, const ModuleChange& change,
                          bool is_lookup) {
    if (change.is_lookup != is_lookup) return out_of_place(change.a);
    const StoredMatrix& whole = matrix.stored;
    const Range rank{0, change.rank};
    const StoredMatrix a =
        is_lookup ? StoredMatrix{.rows = whole.rows, .columns = change.rank, .transposed = true}
                  : StoredMatrix{.rows = change.rank, .columns = whole.columns};
    const StoredMatrix b{.rows = is_lookup ? whole.columns : whole.rows,
                         .columns = change.rank,
                         .interleaved_rows = whole.interleaved_rows};
    TRY(check(change.a, a));
    TRY(check(change.b, b));
    for (const auto& [target, first_row, window, gated_rows] : matrix.placements) {
      backend::LoraUpdate update{.target = target, .first_row = first_row, .scale = change.scale};
      update.a = TRY(
          open(change.a, a, is_lookup ? Window{window.rows, rank} : Window{rank, window.columns}));
      update.b = TRY(open(change.b, b, {is_lookup ? window.columns : window.rows, rank}));
      parts_.updates.push_back(std::move(update));
    }
    return {};
  }

  Result<void> replace_projection(const AdapterTargets::Matrix& matrix,
                                  const ModuleChange& change) {
    if (!change.token_rows.empty()) return out_of_place(change.token_rows);
    if (!change.bias.empty() && (change.weight.empty() || !matrix.biased)) {
      return out_of_place(change.bias);
    }
    if (change.weight.empty()) {
      return change.base_weight.empty() ? Result<void>() : out_of_place(change.base_weight);
    }
    if (!change.a.empty()) return out_of_place(change.weight);
    TRY(check(change.weight, matrix.stored, matrix.biased));
    for (const auto& [target, first_row, window, gated_rows] : matrix.placements) {
      Replaced& replaced = replaced_in(target);
      replaced.gated_rows = gated_rows;
      replaced.any_tensor = change.weight;
      const int32_t part =
          replaced.add(TRY(open(change.weight, matrix.stored, window, matrix.biased)));
      for (int32_t row = 0; row < window.rows.size(); ++row) {
        replaced.rows[static_cast<int32_t>(first_row) + row] = {part, row};
      }
    }
    return {};
  }

  Result<void> replace_table_rows(const std::string& name, const AdapterTargets::Matrix& table,
                                  const ModuleChange& change) {
    if (!change.bias.empty()) return out_of_place(change.bias);
    const std::string& saved = change.weight.empty() ? change.base_weight : change.weight;
    const StoredMatrix listed{.rows = std::ssize(change.tokens), .columns = table.stored.columns};
    if (!saved.empty()) TRY(check(saved, table.stored));
    if (!change.token_rows.empty()) TRY(check(change.token_rows, listed));
    if (std::ranges::any_of(change.tokens,
                            [&](int32_t token) { return token >= table.stored.rows; })) {
      return tensors_.complain(change.token_rows, "is for a token that the model does not have");
    }
    for (const auto& [target, first_row, window, gated_rows] : table.placements) {
      Replaced& replaced = replaced_in(target);
      if (!saved.empty()) {
        const int32_t part = replaced.add(TRY(open(saved, table.stored, window)));
        const std::vector<int32_t> rows = TRY(changed_rows_(name, *replaced.sources.back()));
        for (const int32_t row : rows) replaced.rows[row] = {part, row};
      }
      if (change.token_rows.empty()) continue;
      const int32_t part =
          replaced.add(TRY(open(change.token_rows, listed, {{0, listed.rows}, window.columns})));
      for (int32_t i = 0; i < listed.rows; ++i) {
        const auto row = static_cast<int32_t>(change.tokens[i] - window.rows.begin);
        if (row >= 0 && row < window.rows.size()) replaced.rows[row] = {part, i};
      }
    }
    return {};
  }

  Result<void> add_replacement(backend::AdaptedWeight target, Replaced replaced) {
    if (replaced.rows.empty()) return {};
    if (replaced.gated_rows != 0 && replaced.gated_rows != std::ssize(replaced.rows)) {
      return tensors_.complain(
          replaced.any_tensor,
          "replaces only one of an MLP's gate and up projections, which Relight "
          "multiplies together; save both");
    }
    backend::Replacement& replacement = parts_.replacements.emplace_back();
    replacement.target = target;
    std::vector<checkpoint::RowOfPart> origins;
    for (const auto& [row, origin] : replaced.rows) {
      replacement.rows.push_back(row);
      origins.push_back(origin);
    }
    replacement.values = checkpoint::gathered(std::move(replaced.sources), std::move(origins));
    return {};
  }

  Result<void> replace_norm(const AdapterTargets::Norm& norm, const ModuleChange& change) {
    if (change.weight.empty() || !change.a.empty() || !change.token_rows.empty()) {
      return out_of_place(change.any_tensor);
    }
    if (!change.bias.empty() && !norm.handle.subtract_mean) return out_of_place(change.bias);
    const auto replace = [&](backend::Vector vector, const std::string& name,
                             float offset) -> Result<void> {
      const StoredTensor tensor = TRY(tensors_.take_floats(name, {norm.size}));
      std::vector<float> values(norm.size);
      to_floats(tensor.dtype, tensor.bytes.data(), values);
      for (float& value : values) value += offset;
      if (vector) parts_.vectors.push_back({vector, std::move(values)});
      return {};
    };
    if (!change.bias.empty()) TRY(replace(norm.handle.bias, change.bias, 0));
    return replace(norm.handle.scale, change.weight, norm.offset);
  }

  const checkpoint::Adapter& adapter_;
  checkpoint::TensorStore& tensors_;
  const AdapterTargets& targets_;
  DType float_type_;
  ChangedRows changed_rows_;

  backend::AdapterParts parts_;
  // In the order in which they are found, since addresses differ from one worker to the next.
  std::vector<std::pair<backend::AdaptedWeight, Replaced>> replaced_;
};

}  // namespace

Result<backend::AdapterParts> cut_adapter(checkpoint::Adapter& adapter,
                                          const AdapterTargets& targets, DType float_type,
                                          ChangedRows changed_rows) {
  return AdapterCutter(adapter, targets, float_type, changed_rows).cut();
}

}  // namespace relight::models
