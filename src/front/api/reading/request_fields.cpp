#include "front/api/reading/request_fields.h"

#include <algorithm>
#include <limits>

#include "front/api/ids.h"
#include "front/api/journal.h"
#include "front/api/limits.h"
#include "front/api/reading/constraint_fields.h"
#include "front/api/teams.h"

namespace relight::api {
namespace {

std::optional<engine::Prompt> to_prompt(const json::value& value) {
  if (value.is_string()) return std::string(value.get_string());
  if (!value.is_array()) return std::nullopt;
  std::vector<Token> tokens;
  tokens.reserve(value.get_array().size());
  for (const json::value& item : value.get_array()) {
    const int64_t id = item.is_number() ? to_integer(item).value_or(-1) : -1;
    if (id < 0 || id > std::numeric_limits<Token>::max()) return std::nullopt;
    tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

std::vector<std::pair<int64_t, double>> read_logit_bias(Fields& body) {
  std::vector<std::pair<int64_t, double>> biases;
  for (const auto& entry : body.get<json::object>("logit_bias", {})) {
    const std::optional<int64_t> token = to_integer(json::value(entry.key()));
    const std::optional<double> bias = to_number(entry.value());
    if (!token || !bias) {
      body.fail("logit_bias", "must map token ids to numbers");
      break;
    }
    biases.emplace_back(*token, *bias);
  }
  return biases;
}

void read_distribution(Fields& body, engine::Sampling& sampling) {
  sampling.temperature = body.get<double>("temperature");
  sampling.top_p = body.get<double>("top_p");
  sampling.top_k = body.get<int64_t>("top_k");
  sampling.min_p = body.get<double>("min_p");
  sampling.presence_penalty = body.get<double>("presence_penalty");
  sampling.frequency_penalty = body.get<double>("frequency_penalty");
  sampling.repetition_penalty = body.get<double>("repetition_penalty");
  sampling.seed = body.get<int64_t>("seed");
  sampling.logit_bias = read_logit_bias(body);
  sampling.allowed_token_ids = body.get<std::vector<int64_t>>("allowed_token_ids");
  sampling.bad_words = body.get<Strings>("bad_words", {}).items;
}

void read_choices(Fields& body, engine::Sampling& sampling) {
  sampling.n = body.get<int64_t>("n", 1);
  sampling.use_beam_search = body.get("use_beam_search", false);
  sampling.length_penalty = body.get("length_penalty", 1.0);
  const int64_t best_of = body.get("best_of", sampling.n);
  if (best_of != sampling.n && best_of != 1) {
    body.fail("best_of", "is not supported unless it equals 'n'");
  }
}

}  // namespace

engine::Request read_request(const Context& context, std::string_view id_prefix) {
  Fields& body = context.body;
  const Call& call = context.call;
  engine::Request request{.streamed = false, .traceparent = call.traceparent};
  request.model = body.get<std::string>("model", {});

  std::string id = body.get<std::string>("request_id", {});
  if (!call.request_id.empty()) id = call.request_id;
  if (id.size() > kMaxRequestIdBytes) {
    body.fail(call.request_id.empty() ? "request_id" : "X-Request-Id",
              fmt::format("may have at most {} bytes", kMaxRequestIdBytes));
  }
  request.id = std::string(id_prefix) + (id.empty() ? random_hex(16) : id);

  request.priority = body.get<int64_t>("priority", 0);
  if (!call.priority.empty()) {
    const std::optional<int64_t> priority = to_integer(json::value(call.priority));
    if (!priority) body.fail("X-Vllm-Priority", "must be an integer");
    request.priority = priority.value_or(0);
  }

  request.cache_salt = body.get<std::string>("cache_salt", {});
  if (body.has("cache_salt") && request.cache_salt.empty()) {
    body.fail("cache_salt", "must not be empty");
  }

  engine::Tokenizing& tokenizing = request.tokenizing;
  tokenizing.add_special_tokens = body.get<bool>("add_special_tokens");
  tokenizing.truncate_to = body.get<int64_t>("truncate_prompt_tokens");
  if (const std::string side = body.one_of("truncation_side", {"left", "right"}); !side.empty()) {
    tokenizing.truncation_side = side == "left" ? engine::Side::kLeft : engine::Side::kRight;
  }
  body.refuse({"prompt_embeds", "return_token_offsets", "kv_transfer_params", "ec_transfer_params",
               "vllm_xargs", "media_io_kwargs", "mm_processor_kwargs", "return_mm_kwargs"});
  return request;
}

std::vector<engine::Prompt> read_prompts(Fields& body, std::string_view name,
                                         EmptyText empty_text) {
  const auto value = body.require<json::value>(name);
  std::span<const json::value> items(&value, 1);
  if (const json::array* list = value.if_array();
      list && !list->empty() && !(*list)[0].is_number()) {
    items = {list->data(), list->size()};
  }
  std::vector<engine::Prompt> prompts;
  if (items.size() > kMaxPrompts) {
    body.fail(name, fmt::format("may hold at most {} texts, not {}", kMaxPrompts, items.size()));
    return prompts;
  }
  for (const json::value& item : items) {
    std::optional<engine::Prompt> prompt = to_prompt(item);
    if (!prompt) {
      body.fail(name, "must be a string, a list of token ids from 0 up, or a list of either");
      break;
    }
    if ((item == "" && empty_text == EmptyText::kRefused) || item == json::array()) {
      body.fail(name, "must not be empty");
    }
    prompts.push_back(std::move(*prompt));
  }
  return prompts;
}

void read_sampling(Fields& body, engine::Request& request) {
  engine::Sampling& sampling = request.sampling;
  read_distribution(body, sampling);
  read_choices(body, sampling);
  sampling.min_tokens = body.get<int64_t>("min_tokens", 0);
  sampling.stop = body.get<Strings>("stop", {}).items;
  sampling.stop_token_ids = body.get<std::vector<int64_t>>("stop_token_ids", {});
  sampling.ignore_eos = body.get("ignore_eos", false);

  engine::Detokenizing& detokenizing = request.detokenizing;
  detokenizing.skip_special_tokens = body.get<bool>("skip_special_tokens");
  detokenizing.spaces_between_special_tokens = body.get("spaces_between_special_tokens", true);
  detokenizing.include_stop_in_output = body.get("include_stop_str_in_output", false);

  read_constraint(body, request.constraint);
  body.refuse({"early_stopping", "logprob_token_ids", "repetition_detection", "watermarking",
               "routed_experts_prompt_start"});
}

void read_max_tokens(Fields& body, std::string_view name, engine::Request& request, int64_t least) {
  const std::optional<int64_t> limit = body.get<int64_t>(name);
  if (!limit) return;
  if (*limit < least) body.fail(name, fmt::format("must be at least {}, not {}", least, *limit));
  request.sampling.max_tokens = limit;
  request.names.max_tokens = name;
}

StreamOptions read_stream(const Context& context, engine::Request& request) {
  Fields& body = context.body;
  request.streamed = body.get("stream", false);
  if (request.streamed && !context.call.can_stream) body.fail("stream", "must be false in a batch");
  if (request.streamed && request.sampling.prompt_logprobs.value_or(0) != 0) {
    body.fail("prompt_logprobs", "cannot be streamed");
  }
  request.stream_interval = body.get<int64_t>("stream_interval", 1);
  if (request.stream_interval < 1 || request.stream_interval > kMaxStreamInterval) {
    body.fail("stream_interval", fmt::format("must be from 1 to {}", kMaxStreamInterval));
  }
  StreamOptions options;
  body.with("stream_options", [&](Fields& fields) {
    options.final_usage = fields.get("include_usage", false);
    options.continuous_usage = fields.get("continuous_usage_stats", false) && options.final_usage;
    if (!request.streamed && options.final_usage) body.fail("stream_options", "needs 'stream'");
  });
  if (context.settings.reply.enable_force_include_usage) options = {true, true};
  return options;
}

Result<std::string> resolve_model(const engine::Engine& engine, const std::string& requested) {
  engine::ModelInfo model = engine.model();
  if (std::ranges::count(model.adapters, requested, &engine::AdapterInfo::name) > 0) {
    return requested;
  }
  if (requested.empty() || std::ranges::count(model.names, requested) > 0) {
    return std::move(model.names.front());
  }
  // An adapter that was unloaded while the request ran.
  if (const Journal* journal = Journal::current(); journal != nullptr && journal->resumption())
    return requested;
  return Error{.kind = ErrorKind::kNotFound,
               .message = fmt::format("The model {} does not exist. This server has '{}'.",
                                      quote(requested), model.names.front()),
               .param = "model"};
}

Answer submit(const Context& context, engine::Request request, std::unique_ptr<Writer> writer,
              Delivery delivery) {
  delivery.streamed = request.streamed;
  if (auto refusal = enrol(context, request, delivery)) return *std::move(refusal);
  return Generation(context.engine.submit(std::move(request)), std::move(writer), delivery);
}

}  // namespace relight::api
