#include "tests/front/core/sim/clients.h"

#include <algorithm>
#include <utility>

#include "tests/front/core/sim/model.h"
#include "tests/front/core/sim/require.h"

namespace relight::core::sim {
namespace {

using State = Client::State;

void receive(std::vector<ScoredToken>& received, const std::vector<ScoredToken>& news,
             const std::vector<ScoredToken>& expected) {
  for (const ScoredToken& token : news) {
    require(received.size() < expected.size() && token == expected[received.size()],
            "a token was lost, repeated or changed");
    received.push_back(token);
  }
}

}  // namespace

Clients::Clients(const Scenario& scenario, Replica& replica)
    : scenario_(scenario), replica_(replica) {
  for (const Request& request : scenario.requests) {
    clients_.push_back({.expected = expected_output(
                            request.spec, model_shape(scenario.config, scenario.workers))});
  }
}

void Clients::act(Time now) {
  for (size_t i = 0; i < clients_.size(); ++i) act(now, scenario_.requests[i], clients_[i]);
}

void Clients::act(Time now, const Request& request, Client& client) {
  const SequenceSpec& spec = request.spec;
  const Duration age = now.time_since_epoch() - request.arrives;
  if (client.state == State::kExpected && age >= Duration::zero()) submit(now, spec);
  if (client.state != State::kOpen) return;

  if (request.cancelled && age >= *request.cancelled) {
    client.state = State::kCancelled;
    replica_.remove(spec.id);
    return;
  }
  const bool paused =
      request.pauses && age >= *request.pauses && age < *request.pauses + request.pause;
  if (std::exchange(client.paused, paused) != paused) replica_.set_paused(spec.id, paused);
  if (client.mask_due && now >= *client.mask_due) {
    client.mask_due.reset();
    int32_t position = spec.prompt_length + std::ssize(client.received.tokens);
    const TokenMask mask = mask_at(position);
    std::vector<TokenMask> later;
    for (const Token guess : client.guesses) {
      if ((mask_at(position)[0] >> guess & 1) == 0) break;
      later.push_back(mask_at(++position));
    }
    replica_.set_mask(spec.id, mask, std::move(later));
  }
}

void Clients::submit(Time now, SequenceSpec spec) {
  Client& client = clients_[spec.id];
  client.state = State::kOpen;
  client.scheduled = client.paused = false;
  if (spec.needs_masks) client.mask_due = now + scenario_.requests[spec.id].mask_delay;
  replica_.add(std::move(spec));
}

void Clients::on_scheduled(const event::Scheduled& news) {
  Client& client = open_client(news.id);
  require(!std::exchange(client.scheduled, true), "a sequence was announced twice");
  client.cached_tokens = news.cached_tokens;
}

void Clients::on_output(Time now, const event::Output& news) {
  Client& client = open_client(news.id);
  const Request& request = scenario_.requests[news.id];
  require(client.scheduled, "output came before its sequence was announced");
  event::Output& received = client.received;
  receive(received.prompt_scores, news.prompt_scores, client.expected.prompt_scores);
  receive(received.tokens, news.tokens, client.expected.tokens);
  if (request.spec.needs_masks && !news.tokens.empty()) client.mask_due = now + request.mask_delay;
  if (!news.tokens.empty()) client.guesses = news.guesses;
  if (!news.finish) return;

  require(news.finish == client.expected.finish && received.tokens == client.expected.tokens &&
              received.prompt_scores == client.expected.prompt_scores &&
              news.embedding == client.expected.embedding,
          "a sequence finished with its output incomplete");
  client.state = State::kFinished;
  client.ended_at = now;
}

void Clients::on_failed(Time now, const event::Failed& news) {
  Client& client = open_client(news.id);
  client.state = State::kFailed;
  client.error = news.error;
  client.ended_at = now;
}

void Clients::evacuate_and_return(Time now) {
  for (SequenceSpec& spec : replica_.evacuate()) submit(now, std::move(spec));
}

void Clients::resume_all(Time now) {
  for (size_t id = 0; id < clients_.size(); ++id) {
    if (clients_[id].state != State::kOpen) continue;
    SequenceSpec spec = scenario_.requests[id].spec;
    event::Output& received = clients_[id].received;
    if (received.tokens.empty()) received.prompt_scores.clear();
    for (const ScoredToken& scored : received.tokens) spec.tokens.push_back(scored.token);
    submit(now, std::move(spec));
  }
}

int32_t Clients::open() const { return std::ranges::count(clients_, State::kOpen, &Client::state); }

bool Clients::all_ended() const {
  return open() == 0 && std::ranges::count(clients_, State::kExpected, &Client::state) == 0;
}

Client& Clients::open_client(SequenceId id) {
  require(id < clients_.size() && clients_[id].state == State::kOpen,
          "news came of a sequence that has left");
  return clients_[id];
}

}  // namespace relight::core::sim
