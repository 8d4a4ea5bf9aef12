#include "commands/batch/batch.h"

#include "commands/batch/window.h"
#include "common/base/logging/progress_bar.h"

namespace relight::batch {
namespace {

namespace fs = std::filesystem;

Result<int64_t> count_requests(const fs::path& input, size_t max_line_bytes) {
  LineReader requests = TRY(LineReader::open(input, max_line_bytes));
  int64_t count = 0;
  while (TRY(requests.next())) ++count;
  return count;
}

// More than can run, so that the scheduler never waits for a prompt to be tokenized.
size_t max_running(const options::Settings& settings) {
  const size_t sequences = settings.scheduler.max_num_seqs.value_or(512);
  return 2 * sequences * settings.parallel.data_parallel_size;
}

int64_t seed_for(uint64_t server_seed, int64_t index) {
  // Choice i adds i to it, so it stays well clear of overflow.
  return static_cast<int64_t>(digest(fmt::format("{} {}", server_seed, index)) >> 2);
}

}  // namespace

Result<Batch> Batch::open(const Files& files, const options::Settings& settings) {
  TRY(api::Service::check(settings));
  std::error_code missing;
  if (fs::equivalent(files.input, files.output, missing)) {
    return configuration_error("--input-file and --output-file are the same file.");
  }
  const size_t max_line_bytes = settings.http.max_request_bytes;
  LineReader requests = TRY(LineReader::open(files.input, max_line_bytes));
  std::optional<int64_t> total;
  if (fs::is_regular_file(files.input) || fs::is_directory(files.input)) {
    total = TRY(count_requests(files.input, max_line_bytes));
  }
  ResultFile results =
      TRY(ResultFile::open(files.output, origin_in_version_1(settings.model), requests));
  Batch batch(settings, std::move(requests), std::move(results));
  batch.next_ = TRY(batch.requests_.next());
  batch.total_ = total;
  return batch;
}

Batch::Batch(const options::Settings& settings, LineReader requests, ResultFile results)
    : settings_(settings), requests_(std::move(requests)), results_(std::move(results)) {}

Result<void> Batch::check_origin(const engine::Engine& engine) {
  return results_.continue_with(origin_of(settings_, engine.model()));
}

Result<void> Batch::run(engine::Engine& engine) {
  TRY(check_origin(engine));
  const api::Service service(engine, settings_);
  Window window(service, max_running(settings_));
  int64_t index = tally().answered;
  std::optional<ProgressBar> progress;
  if (total_) progress.emplace("Requests", *total_, ProgressBar::Unit::kItems, index);

  while (next_ || !window.empty()) {
    for (; next_ && window.has_room(); ++index) {
      window.push(
          Entry(*next_, results_.id_for(index, *next_), seed_for(settings_.sampling.seed, index)));
      next_ = TRY(requests_.next());
    }
    const Result<void> advanced = window.advance();
    while (std::optional<std::string> result = window.pop()) {
      TRY(results_.append(*std::move(result)));
      if (progress) progress->advance(1);
    }
    TRY(advanced);
  }
  return results_.sync();
}

}  // namespace relight::batch
