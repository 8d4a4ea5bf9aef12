#include "common/options/parse.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/base/logging/log.h"
#include "common/options/bindings.h"
#include "common/options/complaints.h"
#include "common/options/files/yaml.h"
#include "common/options/flag_index.h"
#include "common/options/table/table.h"
#include "common/options/teams.h"

namespace relight::options {
namespace {

constexpr int32_t kBlockMultiple = 16;

Result<void> finish_http(HttpSettings& http) {
  TRY(finish_teams(http));
  if (http.ssl_certfile.empty() && (!http.ssl_keyfile.empty() || http.ssl_cert_reqs != 0)) {
    return configuration_error("TLS needs --ssl-certfile.");
  }
  if (http.ssl_cert_reqs != 0 && http.ssl_ca_certs.empty()) {
    return configuration_error("--ssl-cert-reqs needs --ssl-ca-certs to check clients against.");
  }
  return {};
}

Result<void> finish_model(const Draft& draft, ModelSettings& model) {
  if (model.model.empty()) {
    return configuration_error("Name a model first: a folder, or a hub name such as {}.",
                               "HuggingFaceTB/SmolLM2-135M-Instruct");
  }
  if (!draft.rope_scaling.empty()) model.hf_overrides["rope_scaling"] = draft.rope_scaling;
  if (draft.rope_theta > 0) model.hf_overrides["rope_theta"] = draft.rope_theta;
  return {};
}

void finish_memory(const Draft& draft, MemorySettings& memory) {
  memory.fp8_kv_cache = draft.kv_cache_dtype.starts_with("fp8");
  if (!memory.fp8_kv_cache && draft.kv_cache_dtype != "auto") {
    memory.kv_cache_dtype = draft.kv_cache_dtype;
  }
  if (const int32_t excess = memory.block_size % kBlockMultiple; excess != 0) {
    memory.block_size += kBlockMultiple - excess;
    log::warning("--block-size must be a multiple of {}, so it is {}. That changes no result.",
                 kBlockMultiple, memory.block_size);
  }
}

Result<void> finish_parallel(const Draft& draft, ParallelSettings& parallel) {
  parallel.use_ray = parallel.use_ray || draft.worker_use_ray || draft.replicas_use_ray;
  if (parallel.node_rank >= parallel.nnodes) {
    return configuration_error("--node-rank {} needs --nnodes {} or more.", parallel.node_rank,
                               parallel.node_rank + 1);
  }
  const int32_t local = std::max(1, parallel.data_parallel_size / parallel.nnodes);
  if (draft.local_replicas.value_or(local) != local && !parallel.use_ray) {
    return configuration_error(
        "--data-parallel-size-local must be {}, since replicas are spread evenly over the hosts "
        "that --nnodes counts.",
        local);
  }
  if (parallel.headless && parallel.node_rank == 0) {
    return configuration_error("--headless needs a --node-rank above 0: host 0 runs the server.");
  }
  parallel.headless = parallel.node_rank > 0;
  if (parallel.nnodes > 1 && !parallel.use_ray && parallel.cluster_secret.empty()) {
    return configuration_error(
        "--nnodes {} needs the same secret in RELIGHT_CLUSTER_SECRET on every host; "
        "`openssl rand -hex 32` makes one.",
        parallel.nnodes);
  }
  return {};
}

Result<void> check_lora(const LoraSettings& lora) {
  if (!lora.modules.empty() && !lora.enable_lora) {
    return configuration_error("--lora-modules needs --enable-lora.");
  }
  std::set<std::string_view> names;
  for (const LoraModule& adapter : lora.modules) {
    if (!names.insert(adapter.name).second) {
      return configuration_error("--lora-modules names '{}' twice.", adapter.name);
    }
  }
  return {};
}

Result<void> check_switches(const Settings& settings) {
  if (settings.logs.log_outputs && !settings.logs.log_requests) {
    return configuration_error("--enable-log-outputs needs --enable-log-requests.");
  }
  return {};
}

void report_unused_variables(const Syntax& syntax) {
  const FlagIndex index(syntax);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view pair = *entry;
    const std::string_view name = pair.substr(0, pair.find('='));
    if (name.starts_with("VLLM_") && !index.variables().contains(name)) {
      log::warning("{} has no effect here.", name);
    }
  }
}

// Checks what spans several flags.
Result<Settings> finish(Draft& draft, const Syntax& syntax) {
  Settings& settings = draft.settings;
  log::set_level(settings.logs.level);
  report_unused_variables(syntax);
  Complaints complaints;
  complaints.note(finish_model(draft, settings.model));
  complaints.note(finish_http(settings.http));
  finish_memory(draft, settings.memory);
  complaints.note(finish_parallel(draft, settings.parallel));
  complaints.note(finish_speculation(draft));
  complaints.note(check_lora(settings.lora));
  complaints.note(check_switches(settings));
  TRY(complaints.result());
  return std::move(settings);
}

void add_server_flags(Syntax& syntax, Draft& draft) {
  for (const auto make_groups : {engine_flags, server_flags}) {
    std::ranges::move(make_groups(draft), std::back_inserter(syntax.groups));
  }
  std::ranges::move(vllm_only_flags(draft), std::back_inserter(syntax.groups));
}

FlagGroup model_list_flag(json::array& entries) {
  const auto assign = [&entries](const Given& given) -> Result<void> {
    const json::value list =
        given.value.is_string() ? typed_word(given.value.get_string()) : given.value;
    const auto names_model = [](const json::value& entry) {
      return entry.is_object() && entry.get_object().contains("model") &&
             !entry.at("model").is_null();
    };
    if (!list.is_array() || list.get_array().empty() ||
        !std::ranges::all_of(list.get_array(), names_model)) {
      return configuration_error(
          R"({} must be a list of flags by name, such as [{{"model": "NAME"}}].)", given.name);
    }
    entries = list.get_array();
    return {};
  };
  return {"Several models",
          {{"--models",
            {.placeholder = "JSON", .assign = assign},
            "Serves these in place of one model. Each entry has `model`, and any other flags but "
            "those for HTTP, which beat the ones outside the list."}}};
}

Result<void> check_entry(const json::object& entry, const Syntax& syntax) {
  Draft unused;
  const FlagIndex index(syntax);
  const FlagGroup http = server_flags(unused).front();
  for (const json::key_value_pair& keyword : entry) {
    const std::string_view name = keyword.key().substr(0, keyword.key().find('.'));
    const auto match =
        TRY(index.find(fmt::format("{}{}", name.starts_with("--") ? "" : "--", name), ""));
    if (match.flag->names == "--models" ||
        std::ranges::count(http.flags, match.flag->names, &Flag::names) > 0) {
      return configuration_error("{}{} is for the whole server. Move it out of the list.", name,
                                 syntax.place_of_overrides);
    }
  }
  return {};
}

Result<void> check_several(const std::vector<Settings>& models) {
  std::set<std::string> taken;
  for (const Settings& settings : models) {
    if (settings.parallel.headless) {
      return configuration_error("A headless host serves one model. Name it without --models.");
    }
    std::set<std::string> names(settings.model.served_model_names.begin(),
                                settings.model.served_model_names.end());
    if (names.empty()) names.insert(settings.model.model);
    for (const LoraModule& adapter : settings.lora.modules) names.insert(adapter.name);
    for (const std::string& name : names) {
      if (taken.insert(name).second) continue;
      return configuration_error(
          "Two entries of models serve the name '{}'. Give each a served-model-name of its own.",
          name);
    }
  }
  return {};
}

}  // namespace

Result<std::vector<Settings>> parse_served_models(const Syntax& command, Arguments arguments) {
  json::array entries;
  const auto syntax_for = [&](Draft& draft) {
    Syntax syntax = command;
    syntax.groups.push_back(model_list_flag(entries));
    add_server_flags(syntax, draft);
    return syntax;
  };
  Draft shared;
  const Syntax outside = syntax_for(shared);
  std::vector<Settings> models;
  if (!TRY(parse_command_line(outside, arguments))) return models;
  if (entries.empty()) return std::vector{TRY(finish(shared, outside))};
  if (!shared.settings.model.model.empty()) {
    return configuration_error("Name one model or a list of models, not both: put {} in the list.",
                               shared.settings.model.model);
  }
  for (const json::value& entry : json::array(entries)) {
    Draft draft;
    Syntax syntax = syntax_for(draft);
    syntax.overrides = entry.get_object();
    syntax.place_of_overrides = fmt::format(" in entry {} of models", models.size() + 1);
    TRY(parse_command_line(syntax, arguments));
    TRY(check_entry(syntax.overrides, syntax));
    models.push_back(TRY(finish(draft, syntax)));
  }
  TRY(check_several(models));
  return models;
}

Result<std::optional<Settings>> parse_settings(Syntax command, Arguments arguments) {
  Draft draft;
  add_server_flags(command, draft);
  if (!TRY(parse_command_line(command, arguments))) return std::nullopt;
  return TRY(finish(draft, command));
}

Result<Settings> settings_from_keywords(const json::object& keywords) {
  Draft draft;
  Syntax syntax;
  add_server_flags(syntax, draft);
  TRY(parse_keywords(syntax, keywords));
  return finish(draft, syntax);
}

Syntax serve_command() {
  return {
      .usage = "relight serve MODEL [FLAGS]",
      .summary =
          "Serves a model over HTTP, with vLLM's flags. The command line beats `--config`, which "
          "beats the environment. Python takes the same names as keywords.\n\n"
          "Write `--flag value` or `--flag=value`, with `_` or `-`, whole or as a unique prefix. "
          "The last repeat wins, and `None` restores the default. A switch has a `--no-` form, and "
          "`--enable-x` and `--disable-x` invert each other. A whole number may end in `k`, `m`, "
          "`g` or `t` (powers of 1000), or in `K`, `M`, `G` or `T` (powers of 1024). A JSON flag "
          "also takes dotted keys: `--hf-overrides.rope_theta 1e6` sets one, and "
          "`--flag.key+ a,b` appends to a list.\n\n"
          "`--help=WORD` searches the flags, and `--help=all` adds those of vLLM that have no "
          "effect here or are not supported. Any other `VLLM_` variable has no effect, and the log "
          "says so."};
}

}  // namespace relight::options
