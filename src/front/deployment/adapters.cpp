#include "front/deployment/adapters.h"

#include <algorithm>
#include <utility>

#include "common/ipc/shelf.h"
#include "front/deployment/pinning.h"
#include "front/hub/hub.h"

namespace relight::engine {
namespace {

auto named(const std::string& name) {
  return [&name](const AdapterRef& adapter) { return adapter->info.name == name; };
}

}  // namespace

Adapters::Adapters(const options::Settings& settings, std::vector<std::string> model_names,
                   ipc::Shelf& shelf)
    : settings_(settings), model_names_(std::move(model_names)), shelf_(shelf) {}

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
  auto adapter = std::make_shared<const Adapter>(
      Adapter{.info = info,
              .for_workers = {.id = ++last_id_, .files = files->manifest()},
              .files = files,
              .digest = digest_of(std::span(&files, 1))});
  std::erase_if(prepared_, [](const auto& old) { return old.expired(); });
  prepared_.push_back(adapter);
  return adapter;
}

void Adapters::publish(const AdapterRef& adapter) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(published_, named(adapter->info.name));
  published_.push_back(adapter);
}

std::optional<std::string> Adapters::withdraw(protocol::AdapterId id) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(
      published_, id, [](const AdapterRef& adapter) { return adapter->for_workers.id; });
  if (found == published_.end()) return std::nullopt;
  std::string name = (*found)->info.name;
  published_.erase(found);
  return name;
}

Result<void> Adapters::remove(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (std::erase_if(published_, named(name)) > 0) return {};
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
  std::vector<protocol::AdapterId> ids;
  for (const auto& candidate : prepared_) {
    if (const AdapterRef adapter = candidate.lock()) ids.push_back(adapter->for_workers.id);
  }
  return ids;
}

}  // namespace relight::engine
