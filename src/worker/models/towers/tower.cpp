#include "worker/models/towers/tower.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <string>
#include <utility>

#include "common/base/numeric.h"
#include "worker/models/towers/tower_family.h"

namespace relight::models {
namespace {

const TowerFamily* find_tower_family(const checkpoint::ModelConfig& config) {
  static const std::vector<TowerFamily> all = [] {
    std::vector<TowerFamily> families;
    for (const auto& some : {siglip_towers(), qwen_towers(), gemma4_towers()}) {
      families.insert(families.end(), some.begin(), some.end());
    }
    return families;
  }();
  const auto found = std::ranges::find_if(all, [&](const TowerFamily& family) {
    return std::ranges::count(family.classes, config.architecture_name) > 0;
  });
  return found != all.end() && config.fields().has("vision_config") ? &*found : nullptr;
}

class TowerVault final : public Vault {
 public:
  explicit TowerVault(Vault& shared) : shared_(shared) {}

  Result<int> find(const std::string& name) override { return shared_.find(own(name)); }
  Result<void> keep(const std::string& name, UniqueFd fd) override {
    return shared_.keep(own(name), std::move(fd));
  }
  Result<void> discard(const std::string& prefix, const std::vector<std::string>& spared) override {
    std::vector<std::string> own_spared(spared.size());
    std::ranges::transform(spared, own_spared.begin(), own);
    return shared_.discard(own(prefix), own_spared);
  }

 private:
  static std::string own(const std::string& name) { return "tower " + name; }

  Vault& shared_;
};

backend::BackendConfig config_for_patches(const TowerOptions& options, const TowerShape& shape) {
  constexpr int32_t kRowPadding = 16;  // A back end may add rows, also to a pass over tokens.
  const int32_t rows = round_up(options.most_tokens, kRowPadding) * shape.merge * shape.merge;
  backend::BackendConfig config{.dtype = options.decoder.dtype,
                                .vocabulary = 1,
                                .max_model_len = rows,
                                .max_sequences = 1,
                                .max_rows = rows};
  config.takes_views = config.enforce_eager = true;
  config.memory_budget = options.decoder.memory_budget;
  config.batch_invariant = options.decoder.batch_invariant;
  return config;
}

class LoadedTower final : public Tower {
 public:
  LoadedTower(const TowerShape& shape, const TowerOptions& options, Vault& vault)
      : shape_(shape), scales_(options.scales), offsets_(options.offsets), vault_(vault) {}

  Result<void> load(const checkpoint::ModelConfig& model, const TowerOptions& options,
                    backend::Device& device, Progress& progress) {
    backend_ = TRY(device.make_backend(config_for_patches(options, shape_),
                                       {.vault = vault_, .progress = progress}));
    LoadRecord record = TRY(LoadRecord::open(vault_));
    std::optional<checkpoint::TensorStore> store;
    if (!record.is_complete())
      store.emplace(TRY(checkpoint::TensorStore::open_folder(options.folder)));

    checkpoint::ModelConfig config = model;
    config.settings = model.settings.at("vision_config").as_object();
    config.source += "'s vision_config";
    AdapterTargets unused;
    TowerLoader loader(config, {.dtype = options.decoder.dtype}, shape_,
                       {store ? &*store : nullptr, record, unused, vault_, *backend_, tables_});
    network_ = find_tower_family(model)->load(loader);
    stream_ = loader.buffers().stream;
    TRY(loader.finish());
    return record.is_complete() ? Result<void>() : record.keep_in(vault_);
  }

  const TowerShape& shape() const override { return shape_; }
  backend::DeviceUsage usage() const override { return backend_->usage(); }

  Result<void> advance(const std::shared_ptr<Sight>& sight, int32_t end_stage,
                       std::span<const uint8_t> pixels) override {
    if (const auto other = unfinished_.lock(); other != nullptr && other != sight) {
      Canvas theirs = canvas_for(*other);
      other->stream = theirs.read_patches(stream_);
      TRY(theirs.status());
    }
    Canvas canvas = canvas_for(*sight);
    if (sight->stages == 0) {
      sight->embeddings.resize(shape_.finished_bytes(canvas.tokens().size()) / sizeof(float));
      network_->embed(canvas, cut_patches(pixels, canvas.patches(), shape_.patch_size,
                                          network_->patch_format(), scales_, offsets_));
    } else if (!sight->stream.empty()) {
      canvas.write_patches(stream_, std::exchange(sight->stream, {}));
    }
    while (sight->stages < end_stage)
      network_->run_stage(canvas, sight->stages++, sight->embeddings);
    unfinished_ = end_stage < shape_.stages ? sight : nullptr;
    return canvas.status();
  }

 private:
  Canvas canvas_for(const Sight& sight) const {
    return {*backend_, {sight.columns, sight.rows}, shape_.merge};
  }

  TowerShape shape_;
  std::vector<float> scales_;
  std::vector<float> offsets_;
  TowerVault vault_;
  std::unique_ptr<backend::Backend> backend_;
  std::deque<Mapping> tables_;
  std::unique_ptr<TowerNetwork> network_;
  Activations stream_;
  std::weak_ptr<Sight> unfinished_;  // The one whose stream is in `stream_`.
};

}  // namespace

bool has_tower(const checkpoint::ModelConfig& config, const checkpoint::TensorStore& tensors) {
  const TowerFamily* family = find_tower_family(config);
  return family != nullptr && std::ranges::any_of(family->modules, [&](std::string_view module) {
           return tensors.contains_module(module) ||
                  tensors.contains_module(fmt::format("model.{}", module));
         });
}

Result<TowerOutline> read_tower_outline(const checkpoint::ModelConfig& config) {
  const TowerFamily* family = find_tower_family(config);
  if (family == nullptr) {
    return configuration_error("Relight has no vision tower for {}.", config.architecture_name);
  }
  TowerOutline outline{
      .shape = {.token_width = config.hidden_size, .seen_whole = config.sees_ahead},
      .processor = family->processor};
  const Fields fields = config.fields();
  family->outline(fields, fields.object("vision_config"), outline.shape);
  TRY(fields.status());
  return outline;
}

Result<std::unique_ptr<Tower>> load_tower(const checkpoint::ModelConfig& config,
                                          const TowerOptions& options, backend::Device& device,
                                          Vault& vault, Progress& progress) {
  auto tower = std::make_unique<LoadedTower>(TRY(read_tower_outline(config)).shape, options, vault);
  if (Result<void> loaded = tower->load(config, options, device, progress); !loaded) {
    Error error = loaded.error();
    error.message += " That is in the vision tower, which --language-model-only leaves out.";
    return error;
  }
  return tower;
}

}  // namespace relight::models
