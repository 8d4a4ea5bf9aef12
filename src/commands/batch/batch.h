#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "commands/batch/line_reader.h"
#include "commands/batch/result_file.h"
#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/engine/engine.h"

namespace relight::batch {

struct Files {
  std::filesystem::path input;
  std::filesystem::path output;
};

// A file of requests in OpenAI's batch format, and the file of their results.
class Batch {
 public:
  // Finds where an earlier run stopped. It needs no model, so its faults show before one is loaded.
  // The settings must outlive the batch.
  static Result<Batch> open(const Files& files, const options::Settings& settings);

  bool is_done() const { return !next_; }
  const Tally& tally() const { return results_.tally(); }

  // Fails if earlier results came from other files or flags. The engine need not be ready.
  Result<void> check_origin(const engine::Engine& engine);
  // Answers the remaining requests with an engine that is ready.
  Result<void> run(engine::Engine& engine);

 private:
  Batch(const options::Settings& settings, LineReader requests, ResultFile results);

  const options::Settings& settings_;
  LineReader requests_;
  ResultFile results_;
  std::optional<Line> next_;
  std::optional<int64_t> total_;  // Unknown for a pipe, which can be read only once.
};

}  // namespace relight::batch
