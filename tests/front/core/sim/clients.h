#pragma once

#include <optional>
#include <vector>

#include "front/core/replica.h"
#include "tests/front/core/sim/scenario.h"

namespace relight::core::sim {

struct Client {
  enum class State : uint8_t { kExpected, kOpen, kFinished, kCancelled, kFailed };

  State state = State::kExpected;
  event::Output expected;
  event::Output received;
  std::optional<Error> error;
  int32_t cached_tokens = 0;
  bool scheduled = false;
  bool paused = false;
  std::optional<Time> mask_due;
  std::vector<Token> guesses;
  Time ended_at;
};

// The engine and its clients. Each piece of output is checked as it arrives.
class Clients {
 public:
  Clients(const Scenario& scenario, Replica& replica);

  void act(Time now);
  void on_scheduled(const event::Scheduled& news);
  void on_output(Time now, const event::Output& news);
  void on_failed(Time now, const event::Failed& news);
  void evacuate_and_return(Time now);
  // To a new replica, with what they have received.
  void resume_all(Time now);

  int32_t open() const;
  bool all_ended() const;
  const std::vector<Client>& all() const { return clients_; }

 private:
  void act(Time now, const Request& request, Client& client);
  void submit(Time now, SequenceSpec spec);
  Client& open_client(SequenceId id);

  const Scenario& scenario_;
  Replica& replica_;
  std::vector<Client> clients_;
};

}  // namespace relight::core::sim
