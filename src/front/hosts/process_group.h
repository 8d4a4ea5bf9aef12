#pragma once

#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "front/hosts/rank.h"
#include "front/hosts/startup_watch.h"
#include "front/hosts/worker_group.h"

namespace relight::ipc {

// A WorkerGroup of real processes. Every request goes to all ranks, each answers in order, and the
// group has an answer once the last of them has.
class ProcessGroup final : public WorkerGroup {
 public:
  struct Config {
    int32_t index = 0;
    DeviceKind device = DeviceKind::kCpu;
    protocol::WorkerConfig worker;
    FolderManifest model_files;
    int32_t seats_per_host = 1;
  };

  ProcessGroup(Config config, std::vector<Rank> ranks, Estate& estate, Poller& poller);

  void start(protocol::Epoch epoch, const std::vector<protocol::Adapter>& adapters) override;
  void attach_kv(int32_t blocks) override;
  void send(const protocol::StepPlan& plan) override;
  void load_adapter(const protocol::Adapter& adapter) override;
  void keep_adapters(const std::vector<protocol::AdapterId>& ids) override;
  void stop(bool discard_memory) override;
  int32_t slowest_rank() const override;
  bool is_frozen() const override;
  std::vector<RankProcess> processes() const override;
  std::vector<GroupEvent> take_events() override;

  // For the cluster. News of other groups' seats, and tickets that are not this epoch's, are
  // ignored.
  void on_news(const Host& host, const SeatNews& news);
  void on_keeper_lost(const Host& host, const std::string& reason);
  void on_hosts_unobtainable(const Error& error);
  void offer_link(std::string_view ticket, Channel& link);
  void service(Time now);

 private:
  enum class Phase : uint8_t {
    kStopped,
    kAwaitingHosts,
    kAwaitingLinks,
    kLoading,
    kLoaded,
    kReady,
    kBroken,
    kStopping,
  };

  // What every rank owes an answer to.
  struct Request {
    enum class Kind : uint8_t { kLoad, kAttachKv, kStep, kAdapter };
    Kind kind = Kind::kLoad;
    uint64_t id = 0;  // Of the step or adapter.
  };

  bool is_running() const { return phase_ > Phase::kStopped && phase_ < Phase::kBroken; }

  bool lacks_host() const;
  void advance_start();
  Result<void> order_worker(Rank& rank);
  protocol::Load load_order(int32_t rank) const;
  void ask(Request request, const protocol::ToWorker& message);
  void broadcast(const protocol::ToWorker& message);

  void read_links();
  void on_message(int32_t rank, protocol::FromWorker message);
  bool answers(const protocol::FromWorker& message, const Request& request) const;
  void conclude_oldest_request();
  template <typename Answer>
  std::vector<Answer> take_answers();
  void recall_memory();
  void on_loaded();
  void on_kv_attached();
  void on_adapter_answered(protocol::AdapterId id);

  void on_error(int32_t rank, const Error& error);
  void on_files_changed(const Error& error);
  void fail(protocol::Fault fault);
  void check_reaping(Time now);
  void emit(GroupEvent event);

  Config config_;
  std::vector<Rank> ranks_;
  Estate& estate_;
  Poller& poller_;

  Phase phase_ = Phase::kStopped;
  protocol::Epoch epoch_ = 0;
  std::vector<protocol::Adapter> first_adapters_;
  std::vector<protocol::Adapter> deferred_adapters_;  // Until the group is ready.
  std::deque<Request> requests_;
  std::vector<GroupEvent> events_;
  StartupWatch startup_;
  std::optional<Time> stopping_since_;

  uint64_t steps_ = 0;
  bool has_been_ready_ = false;
  bool weights_are_suspect_ = false;
  bool lacks_arithmetic_ = false;
  bool kv_is_whole_ = false;  // No rank's pool has been lost since the group was last ready.
};

}  // namespace relight::ipc
