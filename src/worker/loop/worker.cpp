#include "worker/loop/worker.h"

#include <algorithm>

#include "worker/loop/collectives/group_communicator.h"
#include "worker/loop/model_files.h"
#include "worker/loop/step_loop.h"
#include "worker/loop/tiers/arithmetic.h"
#include "worker/models/shares.h"

namespace relight::worker {
namespace {

// The loader's callback carries no context, and a process has one page.
ipc::WorkerPage* loading_page = nullptr;

}  // namespace

template <typename Order>
Result<Order> Worker::await() {
  while (true) {
    protocol::ToWorker order = TRY(duty_.front.await<protocol::ToWorker>());
    // Notes that Gloo had no use for, such as this rank's own.
    if (!std::holds_alternative<protocol::PeerNote>(order)) {
      return std::get<Order>(std::move(order));
    }
  }
}

Result<void> Worker::serve() {
  load_ = TRY(await<protocol::Load>());
  log::set_level(load_.log_level);
  if (!duty_.model_folder.empty()) load_.model_files.path = duty_.model_folder;
  TRY(load_model());
  TRY(load_adapters());
  tiers_.emplace(TierStore::Parts{.caches = backend_->caches(),
                                  .vault = keeper_,
                                  .progress = keeper_.page().progress,
                                  .config = load_.config.tiers,
                                  .rank = load_.rank,
                                  .seat = keeper_.welcome().seat,
                                  .cpus = keeper_.welcome().cpus,
                                  .disk_delay = disk_delay(load_.config.injected_faults)});
  TRY(report());
  return run_steps(TRY(attach_kv()));
}

// Returns how many blocks the device has.
Result<int32_t> Worker::attach_kv() {
  const auto order = TRY(await<protocol::AttachKv>());
  const auto measure = [&] {
    return measure_arithmetic(backend_->steps(), backend_->caches(), *model_, limits(order.blocks));
  };
  tell(TRY(tiers_->attach(order, measure)));
  return order.blocks;
}

Result<void> Worker::load_model() {
  const int64_t budget = TRY(memory_budget());
  ModelFiles files(keeper_, load_.model_files);
  const Result<Folder> folder = files.open(/*is_first=*/load_.memory_budget == 0);
  if (!folder) return blame_files(folder.error());
  setup_ = TRY(set_up_rank(load_.config, *folder, grid_of(load_), device_, budget));
  const protocol::DraftConfig& draft = load_.config.draft;
  ModelFiles draft_files(keeper_, draft.files);
  const bool has_draft_files = !draft.files.path.empty();
  const Result<Folder> draft_folder =
      has_draft_files ? draft_files.open(/*is_first=*/load_.memory_budget == 0) : Folder();
  if (!draft_folder) return blame_files(draft_folder.error());
  setup_.loading.draft = TRY(set_up_draft(draft, *draft_folder));
  communicator_ = TRY(open_group_communicator(load_, keeper_, duty_));
  if (load_.config.tower.most_tokens > 0) TRY(load_tower(*folder));
  backend_ = TRY(device_.make_backend(setup_.backend, {.vault = keeper_,
                                                       .progress = keeper_.page().progress,
                                                       .host_communicator = communicator_.get()}));
  keeper_.page().device_is_open = true;

  if (load_.config.max_loras > 0) setup_.loading.adapter_vault = &keeper_;
  loading_page = &keeper_.page();
  setup_.loading.report_progress = [](double share) {
    loading_page->loaded_share = static_cast<float>(share);
  };
  model_ = TRY(models::load_model(setup_.model, setup_.loading, *backend_, keeper_));
  Result<void> confirmed = files.confirm();
  if (confirmed && has_draft_files) confirmed = draft_files.confirm();
  return confirmed ? confirmed : blame_files(confirmed.error());
}

// The decoder gets what the tower leaves of the budget.
Result<void> Worker::load_tower(const Folder& folder) {
  const checkpoint::ModelConfig& model = setup_.model;
  backend::BackendConfig& decoder = setup_.backend;
  tower_shape_ = TRY(models::read_tower_outline(model)).shape;
  setup_.loading.view_levels = tower_shape_.levels;
  const models::Range layers = models::share_of_layers(model.layers, model.splits.last_layers,
                                                       {decoder.stage, decoder.stages});
  if (layers.begin >= tower_shape_.reading_layers) return {};

  const protocol::TowerConfig& asked = load_.config.tower;
  tower_ = TRY(models::load_tower(model,
                                  {folder, decoder, asked.most_tokens, asked.scales, asked.offsets},
                                  device_, keeper_, keeper_.page().progress));
  decoder.memory_budget = tower_->usage().bytes_left;
  decoder.takes_views = true;
  return {};
}

Error Worker::blame_files(const Error& error) {
  if (error.kind == ErrorKind::kConfiguration)
    tell(protocol::Failure{error, /*files_changed=*/true});
  return error;
}

Result<int64_t> Worker::memory_budget() {
  if (load_.memory_budget > 0) return load_.memory_budget;
  const int64_t bytes = TRY(device_.memory_budget(load_.config.memory_utilization));
  tell(protocol::BudgetMeasured{bytes});
  return bytes;
}

Result<void> Worker::load_adapters() {
  // Some may have been unloaded while no worker ran.
  std::vector<protocol::AdapterId> ids(load_.adapters.size());
  std::ranges::transform(load_.adapters, ids.begin(), &protocol::Adapter::id);
  TRY(model_->keep_adapters(ids));
  for (const protocol::Adapter& adapter : load_.adapters) {
    const Result<void> loaded = load_adapter(adapter);
    if (loaded) {
      adapters_.insert(adapter.id);
    } else {
      tell(protocol::AdapterFailed{adapter.id, loaded.error()});
    }
  }
  return {};
}

Result<void> Worker::load_adapter(const protocol::Adapter& adapter) {
  const Folder folder = TRY(keeper_.borrow(adapter.files, ipc::Certainty::kNone));
  return model_->load_adapter(adapter.id, folder, load_.config.max_lora_rank);
}

Result<void> Worker::report() {
  const bool lacks_arithmetic = TRY(tiers_->lacks_arithmetic());
  const backend::DeviceUsage usage = backend_->usage();
  const backend::DeviceUsage tower = tower_ ? tower_->usage() : backend::DeviceUsage();
  tell(protocol::RankReport{.device = usage.description,
                            .dtype = std::string(dtype_spelling(setup_.backend.dtype)),
                            .weight_bytes = usage.weight_bytes + tower.weight_bytes,
                            .buffer_bytes = usage.buffer_bytes + tower.buffer_bytes,
                            .bytes_left = usage.bytes_left,
                            .kv_bytes_per_block = backend_->caches().bytes_per_block(),
                            .cache = backend_->caches().shape(),
                            .overlaps_steps = overlaps_steps(),
                            .lacks_arithmetic = lacks_arithmetic});
  return {};
}

// In a pipeline only the last stage would know an unread token.
bool Worker::overlaps_steps() const {
  return backend_->usage().overlaps_steps && load_.config.pipeline_parallel_size == 1;
}

Limits Worker::limits(int32_t blocks) const {
  const protocol::WorkerConfig& config = load_.config;
  return {.vocabulary = setup_.model.vocabulary,
          .max_model_len = config.max_model_len,
          .slots = config.max_num_seqs,
          .step_tokens = config.max_num_batched_tokens,
          .max_logprobs = config.max_logprobs,
          .max_loras = config.max_loras,
          .block_size = config.block_size,
          .blocks = blocks,
          .is_encoder = setup_.model.is_encoder,
          .pools_whole_sequences = setup_.model.pooler.reads_every_row(),
          .overlaps_steps = overlaps_steps(),
          .tower = tower_shape_,
          .view_tokens = config.tower.most_tokens,
          .draft_method = config.draft.method};
}

std::optional<Drafting> Worker::drafting() const {
  if (model_->drafter() == nullptr) return std::nullopt;
  return Drafting({.config = load_.config.draft,
                   .network = *model_->drafter(),
                   .steps = backend_->steps(),
                   .operations = backend_->operations(),
                   .grid = grid_of(load_),
                   .peers = communicator_.get()});
}

Result<void> Worker::run_steps(int32_t blocks) {
  const protocol::WorkerConfig& config = load_.config;
  // One rank fails and the others wait for it, as in a real fault.
  FaultInjector injector;
  if (load_.rank == grid_of(load_).size() - 1) {
    StepGate gate = TRY(StepGate::open(keeper_.page().progress));
    injector =
        TRY(FaultInjector::create(config.injected_faults, load_.earlier_steps, std::move(gate)));
  }
  std::optional<Gallery> gallery;
  if (tower_) gallery.emplace(*tower_);
  return StepLoop({.front = duty_.front,
                   .steps = backend_->steps(),
                   .caches = backend_->caches(),
                   .model = *model_,
                   .progress = keeper_.page().progress,
                   .limits = limits(blocks),
                   .load_adapter = [this](const auto& adapter) { return load_adapter(adapter); },
                   .adapters = adapters_,
                   .injector = std::move(injector),
                   .may_spin = !keeper_.welcome().shares_cpus,
                   .tiers = &*tiers_,
                   .gallery = gallery ? &*gallery : nullptr,
                   .drafting = drafting()})
      .run();
}

}  // namespace relight::worker
