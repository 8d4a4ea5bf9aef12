// /v1/models, and loading and unloading adapters.

#include "front/api/handlers.h"
#include "front/api/ids.h"
#include "front/api/journal.h"
#include "front/api/reading/request_fields.h"
#include "front/api/teams.h"
#include "front/api/writing/json_text.h"

namespace relight::api {
namespace {

Object permission(int64_t created) {
  Object permission;
  permission.add("id", "modelperm-" + random_hex(16))
      .add("object", "model_permission")
      .add("created", created)
      .add("organization", "*")
      .add("group", nullptr);
  for (const char* name : {"allow_sampling", "allow_logprobs", "allow_view"}) {
    permission.add(name, true);
  }
  for (const char* name :
       {"allow_create_engine", "allow_search_indices", "allow_fine_tuning", "is_blocking"}) {
    permission.add(name, false);
  }
  return permission;
}

// Each served name and adapter, with its card.
std::vector<std::pair<std::string, Object>> model_cards(const Context& context) {
  const engine::ModelInfo model = context.engine.model();
  std::vector<std::pair<std::string, Object>> cards;
  const auto add = [&](const std::string& id, std::string_view root, std::string_view parent) {
    if (!check_may_use(context, id)) return;
    cards.emplace_back(id, Object()
                               .add("id", id)
                               .add("object", "model")
                               .add("created", context.started_at)
                               .add("owned_by", "vllm")  // Some clients pick their dialect by it.
                               .add("root", root)
                               .add("parent", unless_empty(parent))
                               .add("max_model_len", model.max_model_len)
                               .add("permission", Array().add(permission(context.started_at))));
  };
  for (const std::string& name : model.names) add(name, model.root, "");
  for (const engine::AdapterInfo& adapter : model.adapters) {
    add(adapter.name, adapter.path, model.names.front());
  }
  return cards;
}

// The route lets a client name any folder on the server, so it is off unless asked for.
Result<void> check_adapter_call(const Context& context) {
  if (context.settings.lora.allow_runtime_updating) return context.body.check();
  return make_error(ErrorKind::kNotFound,
                    "This route needs a server started with VLLM_ALLOW_RUNTIME_LORA_UPDATING=1.");
}

// The front that died may have done what the call asks, and not lived to say so.
bool may_be_done() { return Journal::current() != nullptr && Journal::current()->link().is_retry; }

std::string require_text(Fields& body, std::string_view name) {
  auto text = body.require<std::string>(name);
  if (text.empty()) body.fail(name, "must not be empty");
  return text;
}

Response success(std::string_view adapter, std::string_view action) {
  return {.content_type = kTextType,
          .body = fmt::format("Success: LoRA adapter '{}' {} successfully.", adapter, action)};
}

}  // namespace

Result<Answer> list_models(const Context& context) {
  Array data;
  for (const auto& [id, card] : model_cards(context)) data.add(card);
  return Response{.body = Object().add("object", "list").add("data", data).take()};
}

Result<Answer> describe_model(const Context& context) {
  for (auto& [id, card] : model_cards(context)) {
    if (id == context.call.parameter) return Response{.body = card.take()};
  }
  return Error{
      .kind = ErrorKind::kNotFound,
      .message = fmt::format("The model {} does not exist.", quote(context.call.parameter)),
      .param = "model"};
}

Result<Answer> load_adapter(const Context& context) {
  const engine::AdapterInfo adapter{.name = require_text(context.body, "lora_name"),
                                    .path = require_text(context.body, "lora_path")};
  const bool replace = context.body.get("load_inplace", false);
  context.body.refuse({"is_3d_lora_weight"});
  TRY(check_adapter_call(context));
  TRY(check_may_use(context, adapter.name));
  TRY(context.engine.load_adapter(adapter, replace || may_be_done()));
  return success(adapter.name, "added");
}

Result<Answer> unload_adapter(const Context& context) {
  const std::string name = require_text(context.body, "lora_name");
  TRY(check_adapter_call(context));
  TRY(check_may_use(context, name));
  const Result<void> unloaded = context.engine.unload_adapter(name);
  if (!unloaded && !may_be_done()) return unloaded.error();
  return success(name, "removed");
}

}  // namespace relight::api
