#include "front/telemetry/fault_journal.h"

#include <fmt/ranges.h>

#include <chrono>
#include <utility>

#include "common/base/logging/log.h"
#include "front/telemetry/crash_report.h"

namespace relight::engine {
namespace {

constexpr size_t kRequestsNamed = 8;

std::string whom(const FaultJournal::Touched& touched) {
  if (touched.waiting.empty()) return "No request was open";
  const size_t waiting = touched.waiting.size();
  std::string count = fmt::format("{} request{} waited", waiting, waiting == 1 ? "" : "s");
  if (touched.in_flight.empty()) return count;
  std::vector<std::string> names(touched.in_flight.begin(), touched.in_flight.end());
  if (names.size() > kRequestsNamed) {
    names.resize(kRequestsNamed);
    names.push_back(fmt::format("and {} more", touched.in_flight.size() - kRequestsNamed));
  }
  return fmt::format("{} (in the lost step: {})", count, fmt::join(names, ", "));
}

}  // namespace

FaultJournal::FaultJournal(std::string report_folder, const Deployment& deployment,
                           const Adapters& adapters, Metrics& metrics, StatusBoard& board)
    : report_folder_(std::move(report_folder)),
      deployment_(deployment),
      adapters_(adapters),
      metrics_(metrics),
      board_(board),
      open_(deployment.cluster.groups),
      last_report_files_(deployment.cluster.groups) {}

FaultJournal::~FaultJournal() {
  for (const std::optional<OpenFault>& fault : open_) {
    if (fault) log::warning("{} The engine stopped before it recovered.", fault->account);
  }
}

void FaultJournal::on_fault(int32_t replica, Time now, const core::event::FaultSeen& seen,
                            const Touched& touched, const KvPlan& kv) {
  const protocol::Fault& fault = seen.fault;
  // Clients had been waiting ever since the workers fell silent.
  const Time began =
      fault.cause == protocol::FaultCause::kHang ? now - deployment_.replica.hang_timeout : now;
  const Time recovery_began = open_[replica] ? open_[replica]->recovery_began : began;
  close(replica, began, "The next fault came after");
  metrics_.on_restart(replica, fault.cause);

  CrashReport report = make_crash_report(seen, deployment_.cluster);
  report.replica = replica;
  report.adapters = adapters_.in_use();
  report.vocabulary = deployment_.replica.vocabulary;
  report.blocks = kv.blocks;
  report.cache = kv.shape;
  const StatusBoard::FaultId id =
      board_.add_fault({.time = std::chrono::system_clock::now(),
                        .replica = replica,
                        .rank = fault.rank,
                        .cause = std::string(name_of(fault.cause)),
                        .detail = fault.detail,
                        .requests = static_cast<int32_t>(touched.waiting.size())});
  writer_.post([this, id, report = std::move(report)] {
    std::string json = crash_report_json(report);
    std::string file;
    if (!report_folder_.empty()) {
      const Result<std::filesystem::path> written = write_crash_report(report_folder_, json);
      if (written) file = *written;
      if (!written) log::error("No crash report was written. {}", written.error().message);
    }
    last_report_files_[report.replica] = file;
    board_.attach_report(id, std::move(json), std::move(file));
  });

  open_[replica] = {.id = id,
                    .account = fmt::format("Worker fault in replica {}, rank {}: {} ({}); {}. {}.",
                                           replica, fault.rank, name_of(fault.cause), fault.detail,
                                           seen.response, whom(touched)),
                    .began = began,
                    .recovery_began = recovery_began};
}

void FaultJournal::on_resumed(int32_t replica, Time now) {
  if (open_[replica]) metrics_.on_recovered(replica, now - open_[replica]->recovery_began);
  close(replica, now, "Work resumed after a pause of");
}

void FaultJournal::on_gave_up(int32_t replica, Time now, const Error& why) {
  close(replica, now, "Recovery was given up after");
  writer_.post([this, replica, reason = why.message] {
    if (last_report_files_[replica].empty()) return;
    const Result<void> noted = note_giving_up(last_report_files_[replica], reason);
    if (!noted) log::error("The last crash report stays as it was. {}", noted.error().message);
  });
}

void FaultJournal::close(int32_t replica, Time now, std::string_view ending) {
  const std::optional<OpenFault> fault = std::exchange(open_[replica], std::nullopt);
  if (!fault) return;
  const Duration pause = std::max(now - fault->began, Duration::zero());
  board_.end_fault(fault->id, pause);
  log::warning("{} {} {:.0f} ms.", fault->account, ending, 1000 * to_seconds(pause));
}

}  // namespace relight::engine
