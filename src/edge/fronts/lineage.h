#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/calls/messages.h"
#include "edge/fronts/estate_holder.h"
#include "edge/fronts/front_process.h"
#include "edge/fronts/heritage.h"
#include "edge/fronts/suspects.h"
#include "edge/fronts/ticket.h"

namespace relight::edge {

// The fronts that follow one another on one set of weights and programs, and the calls that they
// owe an answer. A call ends in the lineage in which it began, so its kernels never change.
class Lineage {
 public:
  // Its first front reads the model, and then waits for `begin`.
  Lineage(Grounds& grounds, Heritage& heritage, calls::PlannedModel model,
          std::shared_ptr<const FrontProgram> program, int64_t promised_bytes);
  Lineage(const Lineage&) = delete;
  Lineage& operator=(const Lineage&) = delete;
  ~Lineage();

  void service();

  // Its life.

  // Once the model has been read.
  std::optional<uint64_t> files_digest() const { return files_digest_; }
  void begin();
  bool has_served() const { return has_served_; }
  // It ends when its calls have, however long they take.
  void retire() { is_retiring_ = true; }
  // Likewise, but only within the shutdown timeout.
  void drain();
  bool is_over() const { return is_over_; }
  const std::optional<Error>& failure() const { return failure_; }

  // A planned crash, for settings that leave the engine's digest as it is.

  void start_successor(const calls::PlannedModel& model);
  // Whether it has read the model, or why it never will.
  Result<bool> successor_is_prepared() const;
  void drop_successor() { successor_ = {}; }
  void hand_over(const calls::PlannedModel& model);

  // Calls. These are in lineage_calls.cpp.

  void submit(const std::shared_ptr<Ticket>& ticket);
  // The client has been written that many more bytes of its stream.
  void on_written(Ticket& ticket, int64_t bytes);
  // Nobody waits for it any more.
  void abandon(Ticket& ticket);

  // What others see of it.

  const calls::PlannedModel& model() const { return model_; }
  const calls::Bulletin& bulletin() const { return bulletin_; }
  calls::Health health() const;
  int64_t waiting_calls() const { return std::ssize(waiting_); }
  std::optional<pid_t> front_pid() const;
  // The latest that the present front gave, or empty.
  const std::string& metrics() const { return metrics_; }

 private:
  enum class Stage : uint8_t { kReading, kPrepared, kLoading, kAnswering, kReady, kYielding };

  struct Successor {
    std::unique_ptr<FrontProcess> process;
    bool is_prepared = false;
    std::optional<Error> failure;
  };

  Result<std::unique_ptr<FrontProcess>> start_front(const calls::PlannedModel& model);
  Duration patience() const;
  void tend_front();
  void tend_successor();
  void check_deadlines();
  void give_turn();
  void on_death(const FrontProcess::Death& death);
  void let_front_go();
  void end(const std::optional<Error>& failure);

  void hear(calls::Prepared& prepared);
  void hear(calls::Bulletin& bulletin);
  void hear(calls::Note& note);
  void hear(calls::Ended& ended);
  void hear(calls::Plan&) {}
  void hear(calls::Piece& piece);
  void hear(calls::Whole& whole);
  void hear(calls::Detached& detached);
  void hear(calls::Closed& closed);

  Ticket* find(calls::CallId id);
  bool can_answer(const Ticket& ticket) const;
  void send_waiting_calls();
  void ask_for_metrics();
  void blame_calls();
  int32_t take_calls_back(bool was_lost);
  void fail(Ticket& ticket, const Error& error);
  void fail_all(const Error& error);
  void close(Ticket& ticket);

  Grounds& grounds_;
  Heritage& heritage_;
  calls::PlannedModel model_;
  const std::shared_ptr<const FrontProgram> program_;
  const int64_t promised_bytes_;
  EstateHolder estate_;

  std::unique_ptr<FrontProcess> front_;
  Stage stage_ = Stage::kReading;
  bool was_told_to_drain_ = false;
  calls::Bulletin bulletin_;
  std::string metrics_;
  std::optional<Time> metrics_due_;
  Successor successor_;

  std::optional<uint64_t> files_digest_;
  bool may_begin_ = false;
  bool has_served_ = false;
  std::optional<Time> down_since_;  // From a front's end until the next is ready.
  bool is_down_by_plan_ = false;
  int32_t failed_starts_ = 0;
  Time start_due_;
  bool is_retiring_ = false;
  std::optional<Time> drain_deadline_;
  bool is_over_ = false;
  std::optional<Error> failure_;

  std::map<calls::CallId, std::shared_ptr<Ticket>> tickets_;
  std::set<calls::CallId> waiting_;     // For a front.
  std::set<calls::CallId> background_;  // Detached, and not yet taken up by the present front.
  Suspects suspects_;
};

}  // namespace relight::edge
