#include "front/deployment/adapters.h"

#include <algorithm>
#include <utility>

#include "common/base/logging/log.h"
#include "common/ipc/lending/remember.h"
#include "common/ipc/lending/shelf.h"
#include "front/deployment/pinning.h"
#include "front/hub/hub.h"

namespace relight::engine {
namespace {

constexpr const char* kAdapterTable = "adapter-table";

struct AdapterTable {
  struct Row {
    AdapterInfo info;
    protocol::AdapterId id = 0;
    bool is_published = false;
  };

  protocol::AdapterId last_id = protocol::kNoAdapter;
  std::vector<Row> rows;  // In the order of their ids.
};

std::string place_of_adapter(protocol::AdapterId id) { return fmt::format("adapters/{}", id); }

auto named(const std::string& name) {
  return [&name](const AdapterRef& adapter) { return adapter->info.name == name; };
}

}  // namespace

Adapters::Adapters(const options::Settings& settings, std::vector<std::string> model_names,
                   ipc::Shelf& shelf, ipc::Estate& estate)
    : settings_(settings), model_names_(std::move(model_names)), shelf_(shelf), estate_(estate) {}

Result<bool> Adapters::has_past() const {
  return static_cast<bool>(TRY(estate_.find(kAdapterTable)));
}

Result<void> Adapters::take_over() {
  const std::scoped_lock lock(mutex_);
  if (const auto table = TRY(ipc::recall<AdapterTable>(estate_, kAdapterTable))) {
    last_id_ = table->last_id;
    for (const AdapterTable::Row& row : table->rows) {
      const auto files = TRY(inherit_folder(estate_, place_of_adapter(row.id)));
      if (!files) continue;
      TRY(shelf_.put(files));
      (row.is_published ? published_ : orphans_).push_back(make(row.info, row.id, files));
    }
    orphans_kept_until_ = Time::clock::now() + settings_.recovery.recovery_timeout;
  }
  has_taken_over_ = true;
  bequeath();
  return {};
}

AdapterRef Adapters::make(const AdapterInfo& info, protocol::AdapterId id,
                          const std::shared_ptr<PinnedFolder>& files) {
  const AdapterRef adapter(new Adapter{.info = info,
                                       .for_workers = {.id = id, .files = files->manifest()},
                                       .files = files,
                                       .digest = digest_of(std::span(&files, 1))},
                           [&estate = estate_](const Adapter* unused) {
                             estate.discard(place_of_adapter(unused->for_workers.id) + "/");
                             delete unused;
                           });
  std::erase_if(prepared_, [](const auto& old) { return old.expired(); });
  prepared_.push_back(adapter);
  return adapter;
}

void Adapters::bequeath() const {
  if (!has_taken_over_) return;
  AdapterTable table{.last_id = last_id_};
  for (const auto& candidate : prepared_) {
    const AdapterRef adapter = candidate.lock();
    if (!adapter) continue;
    table.rows.push_back(
        {adapter->info, adapter->for_workers.id, std::ranges::count(published_, adapter) > 0});
  }
  if (const Result<void> written = estate_.write(kAdapterTable, protocol::encode_own(table));
      !written) {
    log::error("A new front would not know of this change to the adapters. {}",
               written.error().message);
  }
}

Result<AdapterRef> Adapters::prepare(const AdapterInfo& info, bool replace) {
  if (!settings_.lora.enable_lora) {
    return invalid_request("lora_name", "Adapters are off; start Relight with --enable-lora.");
  }
  if (const Result<AdapterRef> existing = find(info.name)) {
    if (*existing == nullptr) {
      return invalid_request("lora_name", "An adapter needs a name other than the model's.");
    }
    if (!replace) {
      return invalid_request("lora_name",
                             "The adapter '{}' has already been loaded; set load_inplace to "
                             "replace it.",
                             info.name);
    }
  }
  const auto folder = TRY(hub::fetch({.name = info.path,
                                      .download_dir = settings_.model.download_dir,
                                      .token = settings_.model.hf_token},
                                     hub::Contents::kAdapter));
  const auto files = TRY(pin_adapter(folder, settings_.lora.max_lora_rank));
  TRY(shelf_.put(files));
  const std::scoped_lock lock(mutex_);
  AdapterRef adapter = make(info, ++last_id_, files);
  bequeath();  // First, so that no id is dealt twice.
  TRY(bequeath_folder(estate_, place_of_adapter(last_id_), *files));
  return adapter;
}

void Adapters::publish(const AdapterRef& adapter) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(published_, named(adapter->info.name));
  published_.push_back(adapter);
  bequeath();
}

std::optional<std::string> Adapters::withdraw(protocol::AdapterId id) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(
      published_, id, [](const AdapterRef& adapter) { return adapter->for_workers.id; });
  if (found == published_.end()) return std::nullopt;
  std::string name = (*found)->info.name;
  published_.erase(found);
  bequeath();
  return name;
}

Result<void> Adapters::remove(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (std::erase_if(published_, named(name)) > 0) {
    bequeath();
    return {};
  }
  return Error{.kind = ErrorKind::kNotFound,
               .message = fmt::format("The adapter '{}' cannot be found.", name),
               .param = "lora_name"};
}

Result<AdapterRef> Adapters::find(const std::string& name) const {
  if (name.empty() || std::ranges::count(model_names_, name) > 0) return AdapterRef();
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(published_, named(name));
  if (found != published_.end()) return *found;
  return Error{.kind = ErrorKind::kNotFound,
               .message = fmt::format("The model `{:.200}` does not exist.", name),
               .param = "model"};
}

Result<AdapterRef> Adapters::find(protocol::AdapterId id) const {
  if (id == protocol::kNoAdapter) return AdapterRef();
  const std::scoped_lock lock(mutex_);
  for (const auto& candidate : prepared_) {
    AdapterRef adapter = candidate.lock();
    if (adapter && adapter->for_workers.id == id) return adapter;
  }
  return make_error(ErrorKind::kUnavailable, "The request's adapter was unloaded, and is gone.");
}

std::vector<AdapterInfo> Adapters::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<AdapterInfo> infos;
  infos.reserve(published_.size());
  for (const AdapterRef& adapter : published_) infos.push_back(adapter->info);
  return infos;
}

std::vector<protocol::Adapter> Adapters::in_use() const {
  const std::scoped_lock lock(mutex_);
  std::vector<protocol::Adapter> adapters;
  for (const auto& candidate : prepared_) {
    if (const AdapterRef adapter = candidate.lock()) adapters.push_back(adapter->for_workers);
  }
  return adapters;
}

std::vector<protocol::AdapterId> Adapters::ids_in_use() const {
  const std::scoped_lock lock(mutex_);
  if (!orphans_.empty() && Time::clock::now() > orphans_kept_until_) orphans_.clear();
  std::vector<protocol::AdapterId> ids;
  for (const auto& candidate : prepared_) {
    if (const AdapterRef adapter = candidate.lock()) ids.push_back(adapter->for_workers.id);
  }
  return ids;
}

}  // namespace relight::engine
