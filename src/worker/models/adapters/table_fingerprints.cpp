#include "worker/models/adapters/table_fingerprints.h"

#include <algorithm>
#include <span>
#include <string_view>

namespace relight::models {
namespace {

void hash_rows(const MatrixSource& table, FunctionRef<void(int64_t row, size_t hash)> visit) {
  constexpr int64_t kRowsAtOnce = 64;
  const MatrixLayout& layout = table.layout();
  RowBuffer buffer(layout, kRowsAtOnce);
  for (int64_t first = 0; first < layout.rows; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, layout.rows - first);
    table.read(first, count, buffer.rows());
    for (int64_t i = 0; i < count; ++i) {
      const std::span<std::byte> row = buffer.rows().slice(layout, i, 1).values;
      const std::string_view bytes(reinterpret_cast<const char*>(row.data()), row.size());
      visit(first + i, std::hash<std::string_view>{}(bytes));
    }
  }
}

}  // namespace

Result<TableFingerprints> TableFingerprints::of(const MatrixSource& table, Vault& vault,
                                                const std::string& name) {
  const auto fill = [&](std::span<std::byte> memory) {
    auto* hashes = reinterpret_cast<size_t*>(memory.data());
    hash_rows(table, [&](int64_t row, size_t hash) { hashes[row] = hash; });
  };
  TableFingerprints fingerprints;
  fingerprints.hashes_ = TRY(find_or_fill(vault, name, table.layout().rows * sizeof(size_t), fill));
  return fingerprints;
}

Result<std::vector<int32_t>> TableFingerprints::compare(const MatrixSource& other, Vault& vault,
                                                        const std::string& name) const {
  const auto* hashes = reinterpret_cast<const size_t*>(hashes_.bytes().data());
  const auto fill = [&](std::span<std::byte> differs) {
    hash_rows(other,
              [&](int64_t row, size_t hash) { differs[row] = std::byte{hash != hashes[row]}; });
  };
  const Mapping differs = TRY(find_or_fill(vault, name, other.layout().rows, fill));
  std::vector<int32_t> rows;
  for (int32_t row = 0; row < other.layout().rows; ++row) {
    if (differs.bytes()[row] != std::byte{0}) rows.push_back(row);
  }
  return rows;
}

}  // namespace relight::models
