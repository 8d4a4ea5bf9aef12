#include "front/intake/intake.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "common/base/files/held_file.h"
#include "common/base/numeric.h"
#include "front/core/cache/block_hash.h"
#include "front/intake/cost.h"
#include "front/intake/fingerprint.h"
#include "front/intake/pooled_prompts.h"

namespace relight::engine {
namespace {

constexpr int64_t kNoSeed = -1;
constexpr size_t kRememberedGrammars = 256;
// Any new grammar is compiled twice, once in a fork.
constexpr int64_t kEffortOfAnyGrammar = 256 << 10;
constexpr int64_t kEffortPerGrammarByte = 16;

// Requests may find in a cache only what those of the same owner left there.
uint64_t cache_owner(const options::Settings& settings, const Request& request) {
  return settings.memory.share_prefixes_between_keys ? 0 : request.account->tenant().identity();
}

// What is on disk outlives the settings, in which a team's name may pass to other people.
uint64_t kv_owner(const options::Settings& settings, const Request& request) {
  uint64_t owner = cache_owner(settings, request);
  const std::vector<options::Team>& teams = settings.http.teams;
  const auto team =
      std::ranges::find(teams, request.account->tenant().name(), &options::Team::name);
  if (owner == 0 || settings.tiers.folder.empty() || team == teams.end()) return owner;
  for (const std::string& key : team->keys) owner += digest_bytes(key);
  return owner;
}

Result<void> add_prompt(EncodedPrompt encoded, Job& job) {
  TRY(job.prompt_charge.add(bytes_of(encoded), "its prompts"));
  encoded.tokens.shrink_to_fit();  // It may have been truncated.
  job.prompts.push_back({.tokens = encoded.tokens});
  job.accepted.prompts.push_back(std::move(encoded));
  return {};
}

int64_t tokens_in_a_delta(const Request& request, const options::Settings& settings) {
  // A front's death costs a reply that is not streamed at most this many tokens a choice.
  constexpr int64_t kTokensBetweenEntries = 32;
  if (request.streamed) {
    return std::max<int64_t>(request.stream_interval, settings.reply.stream_interval);
  }
  // The log has a line for each delta.
  return request.account->keepsakes && !settings.logs.log_outputs
             ? kTokensBetweenEntries
             : std::numeric_limits<int64_t>::max();
}

Result<int32_t> resolve_min_tokens(const Request& request, int32_t context) {
  const int64_t asked = request.sampling.min_tokens;
  const int64_t most = request.sampling.max_tokens.value_or(context);
  if (asked >= 0 && asked <= most) return static_cast<int32_t>(asked);
  return invalid_request("min_tokens", "min_tokens must be from 0 to {} ({}), but it is {}.",
                         request.names.max_tokens, most, asked);
}

}  // namespace

Intake::Intake(const options::Settings& settings, const ServedModel& model,
               const Deployment& deployment, const Adapters& adapters, const Budget& budget)
    : settings_(settings),
      model_(model),
      deployment_(deployment),
      adapters_(adapters),
      encoder_(model),
      pictures_(settings.pictures, model, encoder_, budget),
      rules_{.defaults = model.generation.sampling,
             .eos_tokens = model.eos_tokens,
             .vocabulary = model.config.vocabulary,
             .max_logprobs = deployment.max_logprobs,
             .max_stop_strings = settings.sampling.max_stop_strings,
             .logprobs_mode = settings.sampling.logprobs_mode},
      grammars_(model.tokenizer, model.config.vocabulary, model.eos_tokens) {
  // Or a new front would deal the seeds that the last one dealt.
  seeds_given_ = uint64_t{deployment.cluster.estate->terms().earlier_fronts} << 40;
}

Result<Job> Intake::prepare(const Request& request, int32_t context) {
  Job job{.id = request.id,
          .traceparent = request.traceparent,
          .account = request.account,
          .charge = Charge(request.account),
          .prompt_charge = Charge(request.account),
          .reply_charge = Charge(request.account),
          .rendering = request.rendering,
          .task = request.task,
          .streamed = request.streamed,
          .stream_interval = tokens_in_a_delta(request, settings_)};
  job.resumption = request.resumption;
  job.adapter =
      TRY(job.resumption ? adapters_.find(job.resumption->adapter) : adapters_.find(request.model));
  if (job.adapter) {
    job.pattern.adapter = job.adapter->for_workers.id;
    job.pattern.adapter_digest = job.adapter->digest;
  }
  job.pattern.cache_salt = salt_for(request);
  job.pattern.tenant = request.account->tenant().id();
  job.pattern.weight = request.account->tenant().weight();
  job.pattern.priority = request.priority;
  if (request.prompts.empty() || std::ssize(request.prompts) > kMaxChoices) {
    return invalid_request(request.names.prompt, "'{}' must hold from 1 to {} prompts.",
                           request.names.prompt, kMaxChoices);
  }

  TRY(request.task == Task::kGenerate ? prepare_generation(request, context, job)
                                      : prepare_pooling(request, context, job));

  const uint64_t of_parameters = fingerprint_parameters(request, job.pattern);
  for (JobPrompt& prompt : job.prompts) {
    if (job.resumption) prompt.seed = job.resumption->seeds.at(job.accepted.seeds.size());
    job.accepted.seeds.push_back(prompt.seed);
    prompt.fingerprint = fingerprint_prompt(of_parameters, prompt.tokens);
  }
  job.accepted.adapter = job.pattern.adapter;
  job.accepted.choices = job.n * std::ssize(job.prompts);
  return job;
}

Result<void> Intake::prepare_generation(const Request& request, int32_t context, Job& job) {
  if (!model_.generates) {
    return invalid_request("model", "This model is served for {}, and does not generate.",
                           model_.config.pooler.classifies() ? "classes or scores" : "embeddings");
  }
  const Sampling& asked = request.sampling;
  SamplingParams& sampling = job.pattern.sampling;
  sampling = TRY(resolve_sampling(request, rules_, model_.tokenizer));
  const int32_t max_tokens = TRY(resolve_max_tokens(request, context));
  sampling.min_tokens = TRY(resolve_min_tokens(request, context));

  const int32_t longest = max_tokens == 0 ? context : context - 1;
  TRY(encode_prompts(
      request,
      {.field = request.names.prompt,
       .context = context,
       .max_tokens = longest,
       .tokens_that_fit = asked.max_tokens ? std::max(context - max_tokens, 1) : longest},
      job));
  for (JobPrompt& prompt : job.prompts) {
    prompt.max_tokens = std::min<int32_t>(max_tokens, context - std::ssize(prompt.tokens));
    prompt.seed = seed_for(asked);
  }

  job.n = static_cast<int32_t>(asked.n);
  job.use_beam_search = asked.use_beam_search && max_tokens > 0;
  job.length_penalty = asked.length_penalty;
  std::optional<text::Matcher> matcher = TRY(compile(request));
  const auto matcher_bytes = static_cast<int64_t>(matcher ? matcher->bytes() : 0);
  if (matcher || (request.reasoning && request.reasoning->token_budget)) {
    job.guide = std::make_shared<const Guide>(
        TRY(Guide::create(model_, std::move(matcher), request.reasoning)));
  }
  job.pattern.needs_masks = job.guide != nullptr && max_tokens > 0;
  TRY(charge_for_running(request, deployment_, matcher_bytes, job));
  job.detokenizing = request.detokenizing;
  job.detokenizing.skip_special_tokens =
      request.detokenizing.skip_special_tokens.value_or(model_.generation.skip_special_tokens);
  job.stop_strings = text::StopStrings(asked.stop, request.detokenizing.include_stop_in_output);
  if (!asked.ignore_eos && !model_.eos_tokens.empty()) {
    job.unreported_stop = model_.tokenizer.eos().value_or(model_.eos_tokens.front());
  }
  return {};
}

Result<void> Intake::prepare_pooling(const Request& request, int32_t context, Job& job) const {
  job.pattern.output = protocol::OutputKind::kEmbedding;
  job.pattern.indivisible = model_.config.is_encoder || model_.config.pooler.reads_every_row();
  job.output = TRY(plan_output(request, model_));
  if (job.output.for_each_token) job.accepted.token_width = job.output.kept;
  if (job.pattern.indivisible) {
    context = std::min(context, deployment_.replica.max_num_batched_tokens);
  }
  const PromptRoom room{.field = request.names.prompt,
                        .context = context,
                        .max_tokens = context,
                        .tokens_that_fit = context,
                        .side_to_drop = Side::kRight};
  TRY(encode_pooled_prompts(request, model_, encoder_, room,
                            [&](EncodedPrompt encoded, int32_t second_segment) -> Result<void> {
                              TRY(add_prompt(std::move(encoded), job));
                              job.prompts.back().second_segment = second_segment;
                              return {};
                            }));
  return charge_for_running(request, deployment_, 0, job);
}

Result<int32_t> Intake::resolve_max_tokens(const Request& request, int32_t context) const {
  const std::string& field = request.names.max_tokens;
  const checkpoint::GenerationConfig& generation = model_.generation;
  const int64_t asked = request.sampling.max_tokens.value_or(
      std::min(generation.default_max_tokens.value_or(context), context));
  if (asked < 0)
    return invalid_request(field, "{} cannot be negative, but it is {}.", field, asked);
  if (asked > context) {
    return invalid_request(field,
                           "This model's maximum context length is {} tokens. However, {} is {}. "
                           "Lower it.",
                           context, field, asked);
  }
  return std::min(static_cast<int32_t>(asked), generation.max_tokens_cap.value_or(context));
}

Result<void> Intake::encode_prompts(const Request& request, const PromptRoom& room,
                                    Job& job) const {
  if (!request.pictures.empty()) {
    PictureIntake::Shown shown = TRY(pictures_.show(request, &room));
    TRY(add_prompt(std::move(shown.prompt), job));
    job.pattern.views =
        TRY(pictures_.make_views(request, shown, job.pattern.cache_salt, job.charge));
    return {};
  }
  for (const Prompt& prompt : request.prompts) {
    TRY(add_prompt(TRY(encoder_.encode_to_fit(prompt, request.tokenizing, room)), job));
  }
  return {};
}

Result<std::optional<text::Matcher>> Intake::compile(const Request& request) {
  if (!request.constraint) return std::optional<text::Matcher>();
  text::Constraint constraint = *request.constraint;
  constraint.disable_any_whitespace |= settings_.sampling.disable_any_whitespace;
  const uint64_t owner = cache_owner(settings_, request);
  std::optional<text::Matcher> matcher = TRY(grammars_.compile(constraint, owner));

  const uint64_t fingerprint = fingerprint_constraint(constraint) ^ owner;
  const std::scoped_lock lock(mutex_);
  std::erase(lately_compiled_, fingerprint);
  lately_compiled_.push_back(fingerprint);
  if (lately_compiled_.size() > kRememberedGrammars) lately_compiled_.pop_front();
  return matcher;
}

int64_t Intake::effort_of_grammar(const Request& request) const {
  if (!request.constraint) return 0;
  const uint64_t fingerprint =
      fingerprint_constraint(*request.constraint) ^ cache_owner(settings_, request);
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(lately_compiled_, fingerprint) > 0) return 0;
  return kEffortOfAnyGrammar + (kEffortPerGrammarByte * bytes_of(*request.constraint));
}

// A digest, so that choices do not each hold a long salt. It has a secret key, so that no salt can
// be made to collide with another tenant's.
std::string Intake::salt_for(const Request& request) const {
  const core::BlockHash digest =
      core::sip_hash({.low = deployment_.replica.hash_seed, .high = kv_owner(settings_, request)},
                     std::as_bytes(std::span(request.cache_salt)));
  return {reinterpret_cast<const char*>(&digest), sizeof digest};
}

uint64_t Intake::seed_for(const Sampling& sampling) {
  if (sampling.seed.value_or(kNoSeed) != kNoSeed) return static_cast<uint64_t>(*sampling.seed);
  return mix_bits(mix_bits(settings_.sampling.seed) + seeds_given_++);
}

}  // namespace relight::engine
