#include "edge/fronts/roster.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "common/base/logging/log.h"
#include "edge/fronts/model_field.h"

namespace relight::edge {
namespace {

std::filesystem::path folder_of(const std::filesystem::path& program) {
  std::error_code absent;  // Then the front is reported missing.
  return std::filesystem::weakly_canonical(program, absent).parent_path();
}

}  // namespace

Result<std::unique_ptr<Roster>> Roster::create(Launch launch, Reload::Prepare prepare) {
  auto program = TRY(FrontProgram::open(folder_of(launch.program)));
  return std::make_unique<Roster>(std::move(launch), std::move(prepare), TRY(ipc::Poller::create()),
                                  std::move(program));
}

Roster::Roster(Launch launch, Reload::Prepare prepare, ipc::Poller poller,
               std::shared_ptr<const FrontProgram> program)
    : launch_(std::move(launch)),
      prepare_(std::move(prepare)),
      grounds_(std::move(poller)),
      clock_(Time::clock::now()),
      first_program_(std::move(program)) {
  for (const calls::PlannedModel& model : launch_.plan.models)
    models_.push_back(std::make_shared<Model>(model.name));
}

void Roster::service() {
  grounds_.poller.clear_alarm();
  grounds_.now = clock_.at(Time::clock::now());
  grounds_.graveyard.service();
  if (grounds_.now >= sweep_due_) {
    sweep_due_ = grounds_.now + std::chrono::seconds(1);
    grounds_.graveyard.reap_orphans();
  }
  for (const auto& model : known_models()) model->service();
  std::erase_if(removed_, [](const auto& model) { return model->lineages().empty(); });
  if (is_draining_) return;
  if (!has_started_) start_next_model();
  if (has_started_) {
    report_failures();
    tend_reload();
  }
}

// One at a time, so that each measures the memory that the others have left.
void Roster::start_next_model() {
  for (size_t index = 0; index < models_.size(); ++index) {
    Model& model = *models_[index];
    if (model.current() == nullptr) {
      model.replace(std::make_unique<Lineage>(grounds_, model.heritage(),
                                              launch_.plan.models[index], first_program_,
                                              promised_to(models_)));
      model.current()->begin();
    }
    if (model.current()->failure()) return drain();
    if (!model.current()->has_served()) return;
  }
  has_started_ = true;
  first_program_.reset();
}

void Roster::report_failures() {
  if (outcome()) return;
  for (const auto& model : models_) {
    const Lineage* lineage = model->current();
    if (!lineage->failure() || !reported_failures_.insert(lineage).second) continue;
    log::error("The model '{}' is given up until a reload, and the others carry on. {}",
               model->name(), lineage->failure()->message);
  }
}

void Roster::reload(OnReloaded done) {
  if (is_draining_)
    return done(make_error(ErrorKind::kUnavailable, "The server is shutting down."));
  awaiting_next_reload_.push_back(std::move(done));
  grounds_.poller.set_alarm({});
}

void Roster::tend_reload() {
  if (!reload_ && !awaiting_next_reload_.empty()) {
    awaiting_this_reload_ = std::exchange(awaiting_next_reload_, {});
    last_reload_ = {std::chrono::system_clock::now(), "running", {}};
    log::info("Reloading.");
    auto started = Reload::start(grounds_, folder_of(launch_.program), launch_.arguments, prepare_);
    if (!started) return conclude_reload(started.error());
    reload_ = *std::move(started);
  }
  if (!reload_) return;
  const Result<bool> is_ready = reload_->service(known_models());
  if (!is_ready) return conclude_reload(is_ready.error());
  if (*is_ready) commit_reload();
}

void Roster::commit_reload() {
  std::string summary = "Reloaded.";
  const Models known = known_models();
  models_ = reload_->commit(summary);
  removed_.clear();
  for (const auto& model : known) {
    if (std::ranges::count(models_, model) > 0) continue;
    if (model->current() != nullptr) summary += fmt::format(" '{}' was removed.", model->name());
    model->replace(nullptr);
    removed_.push_back(model);
  }
  reported_failures_.clear();
  conclude_reload(summary);
}

void Roster::conclude_reload(const Result<std::string>& outcome) {
  reload_.reset();
  ++(outcome ? reloads_done_ : reloads_refused_);
  last_reload_ = {std::chrono::system_clock::now(), outcome ? "done" : "refused",
                  outcome ? *outcome : outcome.error().message};
  if (outcome) log::info("{}", *outcome);
  if (!outcome) log::error("The reload changed nothing. {}", outcome.error().message);
  for (const OnReloaded& done : std::exchange(awaiting_this_reload_, {})) done(outcome);
  grounds_.poller.set_alarm({});
}

void Roster::drain() {
  is_draining_ = true;
  const Error refusal = make_error(ErrorKind::kUnavailable, "The server is shutting down.");
  if (reload_) conclude_reload(refusal);
  for (const OnReloaded& done : std::exchange(awaiting_next_reload_, {})) done(refusal);
  for (const auto& model : known_models()) {
    for (Lineage* lineage : model->lineages()) lineage->drain();
  }
}

std::optional<Result<void>> Roster::outcome() const {
  if (!has_started_ && !is_draining_) return std::nullopt;
  Result<void> outcome;
  for (const auto& model : known_models()) {
    for (const Lineage* lineage : model->lineages()) {
      if (!lineage->is_over()) return std::nullopt;
      if (outcome && lineage->failure()) outcome = *lineage->failure();
    }
  }
  return outcome;
}

Models Roster::known_models() const {
  Models all = models_;
  all.insert(all.end(), removed_.begin(), removed_.end());
  return all;
}

Model& Roster::model_for(std::string_view body, std::string_view query) const {
  if (models_.size() > 1) {
    const std::string name = model_named_by(body, query);
    for (const auto& model : models_) {
      if (model->serves(name)) return *model;
    }
  }
  return *models_.front();
}

calls::Health Roster::health() const {
  // The best of them speaks for the server, so that one model's trouble takes no other out of
  // service.
  calls::Health best = models_.front()->health();
  for (const auto& model : models_) {
    calls::Health health = model->health();
    const auto merit = [](const calls::Health& it) {
      return std::tuple(it.healthy, it.ready, it.state == "serving");
    };
    if (merit(health) > merit(best)) best = std::move(health);
  }
  if (best.state == "failed") return best;
  if (is_draining_) return {.state = "draining", .healthy = true};
  if (!has_started_) return {};
  if (models_.size() == 1) return best;

  best.detail.clear();
  for (const auto& model : models_) {
    const calls::Health health = model->health();
    if (health.state == "serving" && !health.degraded) continue;
    best.degraded = true;
    best.detail +=
        fmt::format("{}The model '{}' is {}.", best.detail.empty() ? "" : " ", model->name(),
                    health.state == "serving"  ? "degraded"
                    : health.state == "failed" ? "given up"
                                               : health.state);
  }
  return best;
}

Exposition Roster::metrics() const {
  Exposition all;
  for (const auto& model : known_models()) all.add(model->metrics());
  all.add_text(
      fmt::format("# HELP relight:reloads_total Reloads, by what came of them.\n"
                  "# TYPE relight:reloads_total counter\n"
                  "relight:reloads_total{{outcome=\"done\"}} {}\n"
                  "relight:reloads_total{{outcome=\"refused\"}} {}\n",
                  reloads_done_, reloads_refused_));
  return all;
}

}  // namespace relight::edge
