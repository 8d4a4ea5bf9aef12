#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/calls/messages.h"
#include "common/ipc/channel.h"
#include "front/api/service.h"
#include "front/program/outbox.h"
#include "front/threads/event_loop.h"
#include "front/threads/task_pool.h"

namespace relight::front {

// The front's end of its link to the edge: it answers calls, and says how the engine is. One thread
// runs it from the start, so the edge hears from it even while a model downloads.
class Dispatcher {
 public:
  Dispatcher(ipc::Channel edge, ipc::Poller poller);
  ~Dispatcher();

  // Until the edge has gone.
  void run();

  // For other threads, in this order.

  calls::Turn await_turn(uint64_t files_digest);
  // It must last as long as this does.
  void attach(const api::Service& service);
  // Those that clients have had this model's fronts load.
  std::vector<engine::AdapterInfo> noted_adapters();
  // Until now the edge is told that the engine is starting.
  void open();
  // The engine has stopped. The edge is told once it has the last replies.
  void end(calls::Ended ending);

  Outbox& outbox() { return outbox_; }

 private:
  struct OpenCall;
  using CallRef = std::shared_ptr<OpenCall>;

  bool hear();
  void obey(calls::Call& message);
  void obey(const calls::Taken& taken);
  void obey(const calls::Cancel& cancel);
  void obey(calls::Note& note);
  void obey(const calls::Turn& turn) { turn_.set_value(turn); }
  void obey(const calls::Drain&);
  void obey(const calls::Yield&);
  void obey(const calls::MakePlan&) {}
  void obey(const calls::Serve&) {}

  api::Answer begin(OpenCall& call, calls::Call message, bool is_known_tenant);
  void on_begun(const CallRef& call, api::Answer answer);
  void pump(const CallRef& call);
  void on_rendered(const CallRef& call, std::variant<api::Piece, api::Response> output);
  void answer(const OpenCall& call, api::Response response);
  template <typename Output>
  void perform(const CallRef& call, int64_t size, std::function<Output()> work,
               void (Dispatcher::*then)(const CallRef&, Output));

  void refresh_model();
  calls::Bulletin bulletin() const;
  void send_batch();

  ipc::Poller poller_;
  ipc::Channel edge_;
  engine::EventLoop loop_;
  Outbox outbox_{loop_};
  std::promise<calls::Turn> turn_;

  const api::Service* service_ = nullptr;
  std::vector<calls::Note> early_notes_;               // That came before the service.
  std::map<std::string, std::string> noted_adapters_;  // Their paths, by name.
  std::map<std::string, std::string> own_adapters_;    // Likewise, as the engine last had them.

  std::unordered_map<calls::CallId, CallRef> calls_;
  std::set<calls::CallId> before_drain_;  // They have yet to reach the engine, and came in time.
  std::optional<calls::Ended> ending_;
  bool is_open_ = false;
  bool has_ended_ = false;

  calls::Bulletin model_;  // The parts that seldom change.
  std::optional<calls::Bulletin> last_bulletin_;
  Time beat_due_;
  int64_t unsent_bytes_ = 0;

  engine::TaskPool helpers_;  // For whatever would hold up this thread.
};

}  // namespace relight::front
