#include "edge/fronts/model.h"

#include <algorithm>
#include <array>

#include "common/base/logging/log.h"

namespace relight::edge {

std::vector<Lineage*> Model::lineages() const {
  std::vector<Lineage*> all;
  if (current_) all.push_back(current_.get());
  for (const auto& lineage : retiring_) all.push_back(lineage.get());
  return all;
}

void Model::replace(std::unique_ptr<Lineage> lineage) {
  if (current_ && !current_->is_over()) {
    current_->retire();
    retiring_.insert(retiring_.begin(), std::move(current_));
  }
  current_ = std::move(lineage);
}

void Model::service() {
  for (Lineage* lineage : lineages()) lineage->service();
  std::erase_if(retiring_, [&](const std::unique_ptr<Lineage>& lineage) {
    if (!lineage->is_over()) return false;
    if (lineage->failure()) {
      log::error("The old weights of '{}' failed before their requests had ended. {}", name_,
                 lineage->failure()->message);
    } else {
      log::info("The old weights of '{}' have no request left, and are freed.", name_);
    }
    return true;
  });
}

bool Model::serves(std::string_view name) const {
  return name == name_ || (current_ && std::ranges::count(current_->bulletin().names, name) > 0);
}

Exposition Model::metrics() const {
  using enum protocol::FaultCause;
  std::vector<std::string_view> live;
  for (const Lineage* lineage : lineages()) live.emplace_back(lineage->metrics());
  Exposition all = heritage_.metrics.report(live);

  const std::string label = "model_name=" + label_value(name_);
  std::string own =
      "# HELP relight:front_restarts_total Fronts that failed, and were replaced.\n"
      "# TYPE relight:front_restarts_total counter\n";
  for (const protocol::FaultCause cause :
       std::array{kCrash, kKilled, kOutOfMemory, kHang, kBadMessage}) {
    own += fmt::format("relight:front_restarts_total{{cause=\"{}\",{}}} {}\n", name_of(cause),
                       label, heritage_.restarts.at(static_cast<size_t>(cause)));
  }
  all.add_text(own);
  all.raise("relight:culprits_found_total", static_cast<double>(heritage_.culprits_found));
  all.raise("relight:culprits_refused_total", static_cast<double>(heritage_.culprits_refused));
  return all;
}

}  // namespace relight::edge
