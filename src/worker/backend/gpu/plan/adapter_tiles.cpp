#include "worker/backend/gpu/plan/adapter_tiles.h"

#include <algorithm>
#include <map>
#include <vector>

namespace relight::backend::gpu {

AdapterTiles place_adapter_tiles(Packet& packet, std::span<const int32_t> indices,
                                 size_t most_adapters) {
  std::map<int32_t, std::vector<int32_t>> rows_of_index;
  for (int32_t row = 0; row < std::ssize(indices); ++row) {
    if (indices[row] >= 0) rows_of_index[indices[row]].push_back(row);
  }
  std::vector<Tile> tiles;
  std::vector<int32_t> members;
  for (const auto& [index, rows] : rows_of_index) {
    for (size_t done = 0; done < rows.size(); done += kNarrowTile) {
      tiles.push_back({index, static_cast<int32_t>(members.size() + done),
                       static_cast<int32_t>(std::min<size_t>(kNarrowTile, rows.size() - done))});
    }
    members.insert(members.end(), rows.begin(), rows.end());
  }
  if (most_adapters > 0) {
    tiles.resize(std::min(indices.size(), indices.size() / kNarrowTile + most_adapters));
    members.resize(indices.size());
  }
  return {packet.add(tiles), packet.add(members), static_cast<int32_t>(tiles.size())};
}

}  // namespace relight::backend::gpu
