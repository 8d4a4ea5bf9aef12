#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "edge/fronts/model.h"

namespace relight::edge {

using Models = std::vector<std::shared_ptr<Model>>;

// What the host's memory may yet have to give to the caches of these.
int64_t promised_to(const Models& models);

// One attempt to reload. It starts all that the new plan needs beside what runs, a model at a time,
// and changes nothing until `commit`. Destroying it before that undoes it.
class Reload {
 public:
  // Judges the part of a plan that is not about models, and returns what puts it into force.
  using Prepare = std::function<Result<std::function<void()>>(const calls::Plan&)>;

  static Result<std::unique_ptr<Reload>> start(Grounds& grounds,
                                               const std::filesystem::path& program_folder,
                                               const std::vector<std::string>& arguments,
                                               Prepare prepare);

  Reload(Grounds& grounds, std::shared_ptr<const FrontProgram> program, Prepare prepare);
  ~Reload();

  // Whether it is ready to commit. `known` has the removed models too that are finishing their
  // calls.
  Result<bool> service(const Models& known);
  // Returns the models of the new plan, and adds to `summary` what became of each.
  Models commit(std::string& summary);

 private:
  // A model gets new weights, or else a new front on those that it has.
  struct Step {
    std::shared_ptr<Model> model;
    std::unique_ptr<Lineage> candidate;
    bool has_begun = false;
  };

  Result<void> await_plan();
  Result<bool> advance(Step& step, const calls::PlannedModel& planned);

  Grounds& grounds_;
  const std::shared_ptr<const FrontProgram> program_;
  const Prepare prepare_;
  std::unique_ptr<FrontProcess> planner_;
  Time planner_started_;
  std::optional<calls::Plan> plan_;
  std::function<void()> apply_;
  std::vector<Step> steps_;
};

}  // namespace relight::edge
