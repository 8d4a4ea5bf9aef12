#include "common/ipc/lending/shelf.h"
#include "common/ipc/programs.h"
#include "common/protocol/injected_fault.h"
#include "front/hosts/gate.h"
#include "front/hosts/process_group.h"
#include "front/hosts/ray.h"
#include "front/hosts/worker_group.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;

constexpr Duration kProbePatience = 60s;
constexpr Duration kRetainPeriod = 1s;

int32_t ranks_per_group(const ClusterConfig& config) {
  return config.worker.tensor_parallel_size * config.worker.pipeline_parallel_size;
}

Result<void> check(const ClusterConfig& config, const HostPrograms& programs) {
  for (const std::string& fault : config.worker.injected_faults) {
    TRY(protocol::parse_injected_fault(fault));
  }
  for (const Program* each : {&programs.keeper(), &programs.worker(config.device)}) {
    if (each->fd() < 0) {
      return configuration_error("{} is not in {}. Build it with `{}`.",
                                 each->path().filename().string(), config.program_folder.string(),
                                 facts_of(config.device).build_command);
    }
  }
  if (const int32_t ranks = config.groups * ranks_per_group(config); ranks % config.hosts != 0) {
    return configuration_error(
        "{} workers (tensor × pipeline × data parallel) cannot be spread evenly over --nnodes {}. "
        "Make one a multiple of the other.",
        ranks, config.hosts);
  }
  if (config.hosts > 1 && !config.use_ray && config.secret.empty()) {
    return configuration_error("Several hosts need a shared secret, and none was given.");
  }
  return {};
}

class ProcessCluster final : public Cluster, private Gate::Owner {
 public:
  explicit ProcessCluster(Poller poller) : poller_(std::move(poller)) {}

  Result<void> set_up(const ClusterConfig& config) {
    estate_ = config.estate;
    programs_ = TRY(HostPrograms::open(config.program_folder, *estate_));
    TRY(check(config, *programs_));
    shelf_ = config.shelf;
    if (config.use_ray) {
      ray_.emplace(TRY(RayDriver::start(config, config.groups * ranks_per_group(config))));
      const std::string secret = random_token();
      TRY(open_gate(config, {.address = ray_->address()}, secret));
      TRY(ray_->invite_hosts(gate_->port(), secret));
    } else if (config.hosts > 1) {
      TRY(open_gate(config, {config.master_address, config.master_port}, config.secret));
    }
    for (int32_t node = 0; node < (ray_ ? ray_->hosts() : config.hosts); ++node) {
      std::optional<KeeperConfig> local;
      if (node == 0 && !ray_) local = {programs_, shelf_->door(), config.cpus};
      hosts_.push_back(
          std::make_unique<Host>(node, local, config.keeper_timeout, *estate_, poller_));
    }
    seat_groups(config);
    return {};
  }

  WorkerGroup& group(int32_t index) override { return *groups_.at(index); }

  int poll_fd() const override { return poller_.fd(); }

  void service(Time now) override {
    poller_.clear_alarm();
    for (const auto& host : hosts_) {
      const Host::News news = host->service(now);
      for (const auto& group : groups_) {
        for (const SeatNews& each : news.seats) group->on_news(*host, each);
        if (news.loss) group->on_keeper_lost(*host, *news.loss);
      }
    }
    if (gate_) {
      gate_->service(now, *this);
      tell_hosts_what_to_retain(now);
    }
    for (const auto& group : groups_) group->service(now);
    if (ray_ && ray_->has_ended()) {
      for (const auto& group : groups_) group->on_hosts_unobtainable(RayDriver::ended_early());
    }
  }

 private:
  Result<void> open_gate(const ClusterConfig& config, Endpoint endpoint, std::string secret) {
    const auto build =
        TRY(identify_build(programs_->keeper(), programs_->worker(DeviceKind::kCpu)));
    Result<Gate> gate = Gate::open({.endpoint = std::move(endpoint),
                                    .secret = std::move(secret),
                                    .build = build,
                                    .host_timeout = config.keeper_timeout},
                                   poller_);
    if (!gate) {
      return configuration_error(
          "{} --master-addr and --master-port must be a free port on an address of node 0.",
          gate.error().message);
    }
    gate_.emplace(*std::move(gate));
    return {};
  }

  // Repeating it covers a host that was away when an adapter was unloaded.
  void tell_hosts_what_to_retain(Time now) {
    if (now < retain_due_) return;
    retain_due_ = now + kRetainPeriod;
    for (const auto& host : hosts_) {
      if (!host->is_local()) host->send(shelf_->contents());
    }
  }

  // Ranks fill the hosts in order, which keeps a stage's ranks together.
  void seat_groups(const ClusterConfig& config) {
    const int32_t size = ranks_per_group(config);
    const int32_t seats = config.groups * size / static_cast<int32_t>(hosts_.size());
    for (int32_t index = 0; index < config.groups; ++index) {
      std::vector<Rank> ranks(size);
      for (int32_t rank = 0; rank < size; ++rank) {
        ranks[rank].host = hosts_[(index * size + rank) / seats].get();
        ranks[rank].seat = (index * size + rank) % seats;
      }
      groups_.push_back(std::make_unique<ProcessGroup>(
          ProcessGroup::Config{index, config.device, config.worker, config.model_files, seats},
          std::move(ranks), *estate_, poller_));
    }
  }

  Result<void> check_vacancy(int32_t node_rank) const override {
    if (node_rank < 0 || node_rank >= std::ssize(hosts_) || hosts_[node_rank]->is_local()) {
      return configuration_error("The front has {} nodes, so --node-rank must be 1 to {}, not {}.",
                                 hosts_.size(), hosts_.size() - 1, node_rank);
    }
    if (hosts_[node_rank]->has_keeper()) {
      return make_error(ErrorKind::kUnavailable, "Node {} is taken by {}.", node_rank,
                        hosts_[node_rank]->address());
    }
    return {};
  }

  std::string tenure_of(int32_t node_rank) const override { return hosts_[node_rank]->tenure(); }

  void on_host(int32_t node_rank, Channel keeper) override {
    hosts_[node_rank]->adopt_keeper(std::move(keeper));
  }

  void on_worker(std::string_view ticket, Channel link) override {
    for (const auto& group : groups_) group->offer_link(ticket, link);
  }

  Poller poller_;
  std::shared_ptr<Estate> estate_;
  std::shared_ptr<const HostPrograms> programs_;
  std::shared_ptr<Shelf> shelf_;
  Time retain_due_;
  std::optional<RayDriver> ray_;
  std::optional<Gate> gate_;
  std::vector<std::unique_ptr<Host>> hosts_;
  std::vector<std::unique_ptr<ProcessGroup>> groups_;
};

}  // namespace

Result<std::unique_ptr<Cluster>> Cluster::create(const ClusterConfig& config) {
  auto cluster = std::make_unique<ProcessCluster>(TRY(Poller::create()));
  TRY(cluster->set_up(config));
  return cluster;
}

DeviceKind find_best_device(const std::filesystem::path& program_folder) {
  for (const DeviceFacts& device : kDevices) {
    if (!device.is_gpu) continue;
    const Result<ProcessTree> probe = ProcessTree::start(
        {.program = program_folder / device.worker, .arguments = {"--probe"}, .silent = true});
    if (probe && probe->await_exit_status(kProbePatience) == 0) return device.kind;
  }
  return DeviceKind::kCpu;
}

}  // namespace relight::ipc
