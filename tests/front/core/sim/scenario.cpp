#include "tests/front/core/sim/scenario.h"

#include <algorithm>
#include <utility>

#include "tests/front/core/sim/model.h"

namespace relight::core::sim {
namespace {

using std::chrono::milliseconds;

uint64_t fingerprint_of(const std::vector<Token>& prompt) {
  uint64_t fingerprint = 0;
  for (Token token : prompt) fingerprint = mix_bits(fingerprint + token);
  return fingerprint;
}

void randomize_server(Scenario& scenario, Random& random) {
  ReplicaConfig& config = scenario.config;
  config.block_size = random.between(1, 6);
  config.max_num_seqs = random.between(1, 10);
  config.max_num_batched_tokens = random.between(1, 48);
  config.max_loras = random.between(1, 2);
  config.prefix_caching = random.percent(80);
  config.priority_policy = random.percent(25);
  if (random.percent(20)) config.long_prefill_token_threshold = random.between(1, 8);
  if (random.percent(25)) config.pipeline_stages = random.between(2, 4);
  if (random.percent(40)) config.speculation = {random.between(1, 5), 1, random.between(1, 4)};

  WorkersReady& workers = scenario.workers;
  workers.max_model_len = 48;
  workers.blocks = ceil_div(workers.max_model_len, config.block_size);
  workers.blocks += random.between(0, random.percent(50) ? 4 : 60);
  workers.overlaps_steps = random.percent(40);
  if (random.percent(5)) {
    config.uses_kv = false;
    workers.blocks = 0;
  }
  scenario.evacuates = random.percent(15);
}

// It has numbers of its own, so that a seed's requests are the same with any cache.
void randomize_cache(Scenario& scenario) {
  Random random(scenario.seed + 3);
  if (!scenario.config.uses_kv || random.percent(35)) return;
  WorkersReady& workers = scenario.workers;
  const int32_t block_size = scenario.config.block_size;
  const int32_t spare_lines = workers.blocks - ceil_div(workers.max_model_len, block_size);

  CacheShape& shape = workers.cache = {};
  if (random.percent(85)) shape.groups.push_back({.columns = random.between(1, 2)});
  for (int32_t window = 0; shape.groups.size() < 3 && random.percent(45);) {
    window += random.between(1, 10);
    shape.groups.push_back({.window = window, .columns = random.between(1, 2)});
  }
  if (shape.groups.empty() || random.percent(60)) shape.state_blocks = random.between(1, 4);

  int32_t stride = 1;
  for (const Request& request : scenario.requests) {
    if (request.spec.indivisible) stride = std::max(stride, request.spec.prompt_length);
  }
  workers.blocks =
      static_cast<int32_t>(shape.blocks_needed(workers.max_model_len, stride, block_size));
  workers.blocks += spare_lines * std::max(shape.columns(), shape.state_blocks);
}

void randomize_draft(Scenario& scenario) {
  Random random(scenario.seed + 7);
  if (!scenario.config.uses_kv || random.percent(60)) return;
  add_draft(scenario, random.percent(50) ? DraftMethod::kModel : DraftMethod::kMtp,
            random.between(1, 5));
  Speculation& speculation = scenario.config.speculation;
  if (random.percent(50)) speculation.per_batch_size = {{1, random.between(1, 10), 5}};
  if (random.percent(10)) speculation.max_length = random.between(1, 40);
}

void add_random_request(Scenario& scenario, Random& random) {
  const ReplicaConfig& config = scenario.config;
  const bool embeds = !config.uses_kv || random.percent(8);
  const bool indivisible = !config.uses_kv || (embeds && random.percent(50));
  const int32_t longest = indivisible ? std::min(24, config.max_num_batched_tokens) : 24;
  std::vector<Token> prompt = text(random.between(0, 2), random.between(1, longest));
  if (random.percent(30)) prompt[random.between(0, std::ssize(prompt) - 1)] = random.between(0, 9);
  if (!embeds && random.percent(3)) prompt.back() = kOverflowToken;

  const bool only_scores = !embeds && prompt.back() != kOverflowToken && random.percent(5);
  Request& request = scenario.add(prompt, embeds || only_scores ? 0 : random.between(1, 24));
  SequenceSpec& spec = request.spec;
  if (embeds) spec.output = protocol::OutputKind::kEmbedding;
  spec.indivisible = indivisible;
  spec.priority = random.between(0, 2);
  if (random.percent(25)) spec.adapter = random.between(1, 3);
  if (random.percent(10)) spec.cache_salt = "salt";
  if (!embeds) {
    spec.needs_masks = random.percent(15);
    if (only_scores || random.percent(15)) spec.sampling.prompt_logprobs = 0;
    if (random.percent(20)) spec.sampling.presence_penalty = 1;
    if (random.percent(30)) spec.sampling.stop_tokens = {random.between(0, 12)};
  }

  request.arrives = milliseconds(random.percent(50) ? 0 : random.between(0, 600));
  request.mask_delay = milliseconds(random.between(0, 30));
  if (random.percent(12)) request.cancelled = milliseconds(random.between(0, 400));
  if (random.percent(15)) request.pauses = milliseconds(random.between(0, 200));
  request.pause = milliseconds(random.between(1, 500));
}

// As for n > 1.
void add_sibling(Scenario& scenario) {
  Request sibling = scenario.requests.back();
  sibling.spec.sampling.seed = sibling.spec.id = scenario.requests.size();
  scenario.requests.push_back(std::move(sibling));
}

// As in a chat: a later prompt begins with an earlier one and most or all of its reply.
void add_next_turns(Scenario& scenario) {
  Random random(scenario.seed + 4);
  for (size_t id = 0; id < scenario.requests.size() && scenario.config.uses_kv; ++id) {
    const SequenceSpec earlier = scenario.requests[id].spec;
    if (earlier.max_length == earlier.prompt_length || earlier.tokens.back() == kOverflowToken ||
        !random.percent(20)) {
      continue;
    }
    std::vector<Token> prompt = earlier.tokens;
    for (const ScoredToken& scored : expected_output(earlier, scenario.workers.cache).tokens) {
      prompt.push_back(scored.token);
    }
    if (random.percent(30)) prompt.pop_back();
    prompt.push_back(random.between(0, 9));
    if (std::ssize(prompt) + 3 > scenario.workers.max_model_len) continue;
    const Duration arrives = scenario.requests[id].arrives + milliseconds(random.between(50, 900));
    Request& next = scenario.add(prompt, 3);
    next.arrives = arrives;
    next.spec.adapter = earlier.adapter;
    next.spec.cache_salt = earlier.cache_salt;
  }
}

void assign_tenants(Scenario& scenario, Random& random) {
  for (Request& request : scenario.requests) {
    SequenceSpec& spec = request.spec;
    const SequenceSpec& first = scenario.requests[spec.request].spec;
    spec.tenant = &first == &spec ? random.between(1, 3) : first.tenant;
    spec.weight = spec.tenant == 3 ? 2 : 1;
  }
}

}  // namespace

Request& Scenario::add(std::vector<Token> prompt, int32_t max_tokens) {
  const auto length = static_cast<int32_t>(prompt.size());
  SequenceSpec spec{.id = requests.size(),
                    .fingerprint = fingerprint_of(prompt),
                    .tokens = std::move(prompt),
                    .prompt_length = length,
                    .max_length = length + max_tokens,
                    .sampling = {.seed = requests.size()},
                    .request = requests.size()};
  return requests.emplace_back(Request{.spec = std::move(spec)});
}

Scenario plain_scenario() {
  return {.config = {.vocabulary = kVocabulary,
                     .embedding_size = kEmbeddingSize,
                     .block_size = 4,
                     .max_num_seqs = 16,
                     .max_num_batched_tokens = 64,
                     .hash_seed = 7,
                     .hang_timeout = std::chrono::seconds(1),
                     .recovery_timeout = std::chrono::seconds(10)},
          .workers = {.blocks = 1024, .max_model_len = 1024}};
}

void add_draft(Scenario& scenario, DraftMethod method, int32_t guesses) {
  scenario.config.speculation = {.max_draft_tokens = guesses, .method = method};
  WorkersReady& workers = scenario.workers;
  std::vector<CacheGroup>& groups = workers.cache.groups;
  groups.insert(std::ranges::find_if(groups, &CacheGroup::window), {.is_draft = true});
  workers.blocks += ceil_div(workers.max_model_len, scenario.config.block_size);
}

std::vector<Token> text(uint64_t seed, int32_t length) {
  Random random(seed);
  std::vector<Token> tokens(length);
  for (Token& token : tokens) token = random.between(0, kOrdinaryTokens - 1);
  return tokens;
}

Scenario random_scenario(uint64_t seed) {
  Random random(seed);
  Scenario scenario = plain_scenario();
  scenario.seed = seed;
  randomize_server(scenario, random);
  for (int32_t left = random.between(1, 14); left > 0; --left) {
    add_random_request(scenario, random);
    while (random.percent(15)) add_sibling(scenario);
  }
  if (random.percent(50)) assign_tenants(scenario, random);
  randomize_cache(scenario);
  randomize_draft(scenario);
  add_next_turns(scenario);
  return scenario;
}

void add_host_memory(Scenario& scenario, int32_t blocks) {
  scenario.config.tiers = {.swaps = true, .keeps_evicted = scenario.config.prefix_caching};
  scenario.workers.inventory.host_blocks = blocks;
  scenario.workers.bytes_per_block = 1024;
}

void add_disk(Scenario& scenario, int32_t blocks) {
  scenario.config.tiers.uses_disk = true;
  scenario.workers.inventory.disk_blocks = blocks;
}

void add_random_tiers(Scenario& scenario) {
  Random random(scenario.seed + 12);
  if (!scenario.config.uses_kv) return;
  const auto any_size = [&] { return random.between(1, random.percent(50) ? 16 : 200); };
  for (size_t id = 0, earlier = scenario.requests.size(); id < earlier; ++id) {
    if (random.percent(50)) continue;
    Request again = scenario.requests[id];
    again.spec.request = again.spec.id = scenario.requests.size();
    again.arrives += milliseconds(random.between(200, 2000));
    scenario.requests.push_back(std::move(again));
  }
  add_host_memory(scenario, any_size());
  if (random.percent(20)) scenario.config.tiers.keeps_evicted = false;
  if (!scenario.config.tiers.keeps_evicted || random.percent(30)) return;
  add_disk(scenario, any_size());
  Faults& faults = scenario.faults;
  if (random.percent(30)) faults.disk_speed = random.between(0, 10);
  if (random.percent(20)) faults.disk_damage = random.between(1, 50);
  if (random.percent(20)) faults.disk_is_full_at = random.between(0, 20);
}

void add_accidents(Scenario& scenario, const std::vector<Mishap>& kinds, int32_t count) {
  Random random(~scenario.seed + scenario.faults.accidents.size());
  const auto any_kind = [&] { return kinds[random.between(0, std::ssize(kinds) - 1)]; };
  int32_t step = 0;
  for (int32_t i = 0; i < count; ++i) {
    step += random.between(i == 0 ? 0 : 1, random.percent(50) ? 2 : 20);
    scenario.faults.accidents.push_back({step, any_kind()});
  }
  if (random.percent(30)) {
    scenario.faults.while_loading.push_back({random.between(0, 3), any_kind()});
  }
}

void add_poison(Scenario& scenario) {
  Random random(scenario.seed + 1);
  scenario.faults.on_poison = static_cast<Mishap>(random.between(0, 2));
  for (int32_t left = random.between(1, 3); left > 0; --left) {
    SequenceSpec& spec = scenario.requests[random.between(0, scenario.requests.size() - 1)].spec;
    spec.tokens[random.between(0, spec.prompt_length - 1)] = kPoisonToken;
    spec.fingerprint = fingerprint_of(spec.tokens);
  }
}

}  // namespace relight::core::sim
