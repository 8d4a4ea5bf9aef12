#include "edge/fronts/reload.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>
#include <variant>

namespace relight::edge {
namespace {

constexpr Duration kPlanningPatience = std::chrono::seconds(30);

}  // namespace

int64_t promised_to(const Models& models) {
  std::set<const Lineage*> all;
  for (const auto& model : models)
    all.insert(model->heritage().lineages.begin(), model->heritage().lineages.end());
  int64_t bytes = 0;
  for (const Lineage* lineage : all)
    bytes += lineage->is_over() ? 0 : lineage->bulletin().host_kv_bytes;
  return bytes;
}

Result<std::unique_ptr<Reload>> Reload::start(Grounds& grounds,
                                              const std::filesystem::path& program_folder,
                                              const std::vector<std::string>& arguments,
                                              Prepare prepare) {
  auto reload = std::make_unique<Reload>(grounds, TRY(FrontProgram::open(program_folder)),
                                         std::move(prepare));
  // The new build reads the config, since it may have flags that this one does not know.
  reload->planner_ = TRY(FrontProcess::start(*reload->program_, calls::MakePlan{arguments},
                                             grounds.poller, grounds.graveyard, grounds.now));
  return reload;
}

Reload::Reload(Grounds& grounds, std::shared_ptr<const FrontProgram> program, Prepare prepare)
    : grounds_(grounds),
      program_(std::move(program)),
      prepare_(std::move(prepare)),
      planner_started_(grounds.now) {}

Reload::~Reload() {
  for (const Step& step : steps_) {
    if (!step.candidate) step.model->current()->drop_successor();
  }
}

Result<void> Reload::await_plan() {
  for (calls::FromFront& message : planner_->hear(grounds_.now)) {
    if (const auto* ended = std::get_if<calls::Ended>(&message))
      return configuration_error("{}", ended->failure);
    if (auto* plan = std::get_if<calls::Plan>(&message)) plan_ = std::move(*plan);
  }
  if (plan_) {
    planner_.reset();
    apply_ = TRY(prepare_(*plan_));
  } else if (const auto death = planner_->check(grounds_.now, kPlanningPatience)) {
    return configuration_error("The new relight-front does not start: {}.", death->fault.detail);
  } else if (grounds_.now - planner_started_ > kPlanningPatience) {
    return configuration_error("The config was not read within {:g} s.",
                               to_seconds(kPlanningPatience));
  }
  return {};
}

Result<bool> Reload::service(const Models& known) {
  if (planner_) TRY(await_plan());
  if (!plan_) return false;
  for (size_t index = 0; index < plan_->models.size(); ++index) {
    const calls::PlannedModel& planned = plan_->models[index];
    if (index == steps_.size()) {
      Models all = known;
      for (const Step& step : steps_) all.push_back(step.model);
      const auto found = std::ranges::find(known, planned.name, &Model::name);
      const auto model = found != known.end() ? *found : std::make_shared<Model>(planned.name);
      steps_.push_back({model, std::make_unique<Lineage>(grounds_, model->heritage(), planned,
                                                         program_, promised_to(all))});
    }
    if (!TRY(advance(steps_[index], planned))) return false;
  }
  return true;
}

Result<bool> Reload::advance(Step& step, const calls::PlannedModel& planned) {
  Lineage* old = step.model->current();
  if (!step.candidate) return old->successor_is_prepared();
  Lineage& candidate = *step.candidate;
  candidate.service();
  if (const std::optional<Error>& failure = candidate.failure()) {
    const bool is_beside = step.has_begun && old != nullptr && !old->is_over();
    return make_error(failure->kind, "The model '{}' did not start{}. {}", planned.name,
                      is_beside ? " beside its old weights" : "", failure->message);
  }
  if (step.has_begun || !candidate.files_digest()) return candidate.has_served();

  if (old != nullptr && !old->is_over() && old->model().engine_digest == planned.engine_digest &&
      old->files_digest() == candidate.files_digest()) {
    step.candidate.reset();
    old->start_successor(planned);
  } else {
    step.has_begun = true;
    candidate.begin();
  }
  return false;
}

Models Reload::commit(std::string& summary) {
  apply_();
  Models models;
  for (Step& step : std::exchange(steps_, {})) {
    const char* outcome = "keeps its weights and caches";
    if (step.candidate) {
      outcome = step.model->current() != nullptr ? "was loaded anew" : "was added";
      step.model->replace(std::move(step.candidate));
    } else {
      step.model->current()->hand_over(plan_->models.at(models.size()));
    }
    summary += fmt::format(" '{}' {}.", step.model->name(), outcome);
    models.push_back(step.model);
  }
  return models;
}

}  // namespace relight::edge
