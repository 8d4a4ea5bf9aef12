#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "edge/fronts/heritage.h"
#include "edge/fronts/lineage.h"

namespace relight::edge {

// One entry of the list of models, known across reloads by its first served name.
class Model {
 public:
  explicit Model(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }
  Heritage& heritage() { return heritage_; }
  const Heritage& heritage() const { return heritage_; }

  // Where new calls go. Null before its turn to start, and after it has been removed.
  Lineage* current() const { return current_.get(); }
  // That one first, then those that are finishing their calls, newest first.
  std::vector<Lineage*> lineages() const;
  // The one that was current retires. Null removes the model.
  void replace(std::unique_ptr<Lineage> lineage);

  void service();
  // By its own names, or an adapter's.
  bool serves(std::string_view name) const;
  calls::Health health() const { return current_ ? current_->health() : calls::Health(); }
  Exposition metrics() const;

 private:
  const std::string name_;
  Heritage heritage_;
  std::unique_ptr<Lineage> current_;
  std::vector<std::unique_ptr<Lineage>> retiring_;
};

}  // namespace relight::edge
