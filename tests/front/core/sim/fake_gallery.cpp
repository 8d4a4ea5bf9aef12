#include "tests/front/core/sim/fake_gallery.h"

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "tests/front/core/sim/require.h"

namespace relight::core::sim {
namespace {

uint64_t embedding_of(uint8_t pixel, const ViewPlace& place, int32_t position) {
  return mix_bits((pixel << 16) + (place.tokens() << 8) + position - place.first);
}

template <typename View>
const View* view_at(const std::vector<View>& views, int32_t position) {
  const std::span<const View> later = views_from(std::span(views), position);
  return !later.empty() && later.front().place.first <= position ? &later.front() : nullptr;
}

// Most prompts have theirs in the same places, so that only pixels tell their prefixes apart.
void add_views(SequenceSpec& spec, Random& random) {
  Random places(random.between(0, 2));
  ViewPlace place{.rows = 1};
  while (true) {
    place.first = place.end() + places.between(0, 4);
    place.columns = places.between(1, kMostViewTokens);
    if (place.end() > spec.prompt_length || random.percent(15)) return;
    const auto pixel = static_cast<uint8_t>(random.between(1, 2));
    spec.views.push_back({.place = place,
                          .key = {pixel, static_cast<uint64_t>(place.columns)},
                          .stage_cost = 2 * place.columns - 1,
                          .pixels = std::make_shared<const std::vector<uint8_t>>(1, pixel)});
  }
}

}  // namespace

void FakeGallery::forget(const protocol::StepPlan& plan) {
  for (const ViewKey& key : plan.forgotten_views) {
    require(entries_.erase(key) == 1, "a view that was never seen is forgotten");
  }
}

void FakeGallery::look(const protocol::SequenceRecord& record, const protocol::Row& row) {
  for (const protocol::Look& look : row.looks) {
    const protocol::View& view = record.views.at(look.view);
    Entry& entry = entries_[view.key];
    require(look.first_stage == entry.stages_done && look.end_stage <= config_.tower.stages,
            "a stage is skipped or repeated");
    if (look.first_stage == 0) entry = {.tokens = view.place.tokens(), .pixel = look.pixels.at(0)};
    entry.stages_done = look.end_stage;
    require(bytes() <= config_.gallery_bytes, "the gallery overflows");
  }
  if (row.count == 0) return;
  const int32_t end = row.first + row.count;
  const protocol::View* next = view_at(record.views, end);
  require(
      !config_.tower.seen_whole || row.count == 0 || next == nullptr || next->place.first == end,
      "a row ends inside a view that is seen whole");
}

uint64_t FakeGallery::seen_at(const protocol::SequenceRecord& record, int32_t position) const {
  const protocol::View* view = view_at(record.views, position);
  if (view == nullptr) return 0;
  const auto found = entries_.find(view->key);
  require(found != entries_.end() && found->second.stages_done == config_.tower.stages,
          "a row reads a view that is not finished");
  return embedding_of(found->second.pixel, view->place, position);
}

int64_t FakeGallery::bytes() const {
  const TowerShape& tower = config_.tower;
  int64_t sum = 0;
  for (const auto& [key, entry] : entries_) {
    sum += tower.finished_bytes(entry.tokens);
    if (entry.stages_done < tower.stages) sum += tower.working_bytes(entry.tokens);
  }
  return sum;
}

uint64_t seen_at(const SequenceSpec& spec, int32_t position) {
  const View* view = view_at(spec.views, position);
  return view != nullptr ? embedding_of(view->pixels->front(), view->place, position) : 0;
}

void add_pictures(Scenario& scenario) {
  Random random(scenario.seed + 21);
  ReplicaConfig& config = scenario.config;
  if (!config.uses_kv) return;
  const TowerShape& tower = config.tower = {.stages = random.between(1, 4),
                                            .merge = 1,
                                            .patch_width = 1,
                                            .token_width = 1,
                                            .seen_whole = random.percent(40)};
  config.gallery_bytes = tower.finished_bytes(kMostViewTokens) +
                         tower.working_bytes(kMostViewTokens) +
                         (random.percent(50) ? 0 : random.between(1, 200));
  WorkersReady& workers = scenario.workers;
  if (tower.seen_whole) {
    const int64_t needed =
        workers.cache.blocks_needed(workers.max_model_len, kMostViewTokens, config.block_size);
    workers.blocks = std::max(workers.blocks, static_cast<int32_t>(needed));
  }
  for (Request& request : scenario.requests) {
    if (request.spec.output != protocol::OutputKind::kEmbedding) add_views(request.spec, random);
  }
}

}  // namespace relight::core::sim
