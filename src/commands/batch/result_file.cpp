#include "commands/batch/result_file.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <limits>
#include <utility>

#include "commands/batch/entry.h"
#include "common/base/logging/log.h"

namespace relight::batch {
namespace {

constexpr std::string_view kOpening = R"({"id":")";
constexpr std::string_view kIdOfAnyVersion = "batch_req_v";
constexpr std::string_view kIdOfVersion1 = "batch_req_v1_";
constexpr std::string_view kIdOfVersion2 = "batch_req_v2_";
constexpr size_t kOriginDigits = 8;

std::string id_prefix(const Origin& origin) {
  return fmt::format("{}{}_{}_", kIdOfVersion2, origin.files, origin.flags);
}

std::string id_suffix(int64_t index, const Line& request) {
  return fmt::format("{}_{:016x}", index, digest(request.text));
}

// Whether the result's id starts with `prefix`, as far as it was written.
bool id_starts_with(const Line& result, std::string_view prefix) {
  const std::string wanted = fmt::format("{}{}", kOpening, prefix);
  return result.text.starts_with(wanted) || (!result.ended && wanted.starts_with(result.text));
}

}  // namespace

Result<ResultFile> ResultFile::open(const std::filesystem::path& path,
                                    std::string origin_in_version_1, LineReader& requests) {
  UniqueFd fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!fd) return errno_error("write " + path.string());
  ResultFile file(path, std::move(origin_in_version_1), std::move(fd));
  if (std::filesystem::is_regular_file(path)) TRY(file.resume(requests));
  return file;
}

ResultFile::ResultFile(std::filesystem::path path, std::string origin_in_version_1, UniqueFd file)
    : path_(std::move(path)),
      origin_in_version_1_(std::move(origin_in_version_1)),
      file_(std::move(file)) {}

std::string ResultFile::id_for(int64_t index, const Line& request) const {
  return id_prefix(origin_.value()) + id_suffix(index, request);
}

Result<void> ResultFile::resume(LineReader& requests) {
  // Some network file systems have no locks, which is no reason to stop.
  if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return configuration_error("Another run is writing {}.", path_.string());
  }
  LineReader results = TRY(LineReader::open(path_, std::numeric_limits<size_t>::max()));
  while (const std::optional<Line> result = TRY(results.next())) {
    const std::string prefix = TRY(read_id_prefix(*result));
    if (!result->ended) {
      cut_short_at_ = result->offset;
      break;
    }
    const std::optional<Line> request = TRY(requests.next());
    if (!request) return refusal("holds the results of a different input, with more lines");
    if (!id_starts_with(*result, prefix + id_suffix(tally_.answered, *request))) {
      return refusal(fmt::format(
          "holds the results of a different input: its line {} does not answer the input's line {}",
          result->number, request->number));
    }
    count(result->text);
  }
  return {};
}

// What stands before the index in the result's id. It is empty for a result that was cut short.
Result<std::string> ResultFile::read_id_prefix(const Line& result) {
  if (!id_starts_with(result, kIdOfAnyVersion)) {
    return refusal(fmt::format("is not an output of run-batch, from line {}", result.number));
  }
  if (!id_starts_with(result, kIdOfVersion1) && !id_starts_with(result, kIdOfVersion2)) {
    return refusal("is in the format of another version of Relight");
  }
  if (!result.ended) return std::string();
  const size_t origin_at = kOpening.size() + kIdOfVersion2.size();
  if (!result.text.ends_with('}') || result.text.size() < origin_at + 2 * kOriginDigits + 1) {
    return refusal(fmt::format("is damaged at line {}", result.number));
  }

  if (id_starts_with(result, kIdOfVersion1)) {
    has_version_1_ = true;
    std::string prefix = fmt::format("{}{}_", kIdOfVersion1, origin_in_version_1_);
    if (!id_starts_with(result, prefix)) return refusal("holds the results of another model");
    return prefix;
  }
  const Origin origin{result.text.substr(origin_at, kOriginDigits),
                      result.text.substr(origin_at + kOriginDigits + 1, kOriginDigits)};
  if (origin_ && origin != *origin_) {
    return refusal(fmt::format("mixes the results of two runs, from line {}", result.number));
  }
  origin_ = origin;
  return id_prefix(origin);
}

Result<void> ResultFile::continue_with(const Origin& origin) {
  if (origin_ && origin_->files != origin.files) {
    return refusal(
        "holds the results of another model: its weights, configs, tokenizer or adapters differ");
  }
  if (origin_ && origin_->flags != origin.flags) {
    return refusal(
        "was begun on another device, or with other values of flags that change answers, such as "
        "--quantization, --dtype or --seed");
  }
  if (!origin_ && has_version_1_) {
    log::warning("{} names its model, but cannot show that the weights and flags are the same.",
                 path_.string());
  }
  origin_ = origin;
  const std::optional<int64_t> end = std::exchange(cut_short_at_, std::nullopt);
  if (end && ::ftruncate(file_.get(), *end) != 0) return errno_error("write " + path_.string());
  return {};
}

Error ResultFile::refusal(std::string_view reason) const {
  return configuration_error("{} {}. Choose another --output-file, or remove this one.",
                             path_.string(), reason);
}

Result<void> ResultFile::append(std::string result) {
  count(result);
  result += '\n';
  for (std::string_view rest = result; !rest.empty();) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(file_.get(), rest.data(), rest.size()));
    if (written < 0) return errno_error("write " + path_.string());
    rest.remove_prefix(written);
  }
  return {};
}

Result<void> ResultFile::sync() const {
  if (::fdatasync(file_.get()) == 0 || errno == EINVAL) return {};  // A pipe cannot be synced.
  return errno_error("write " + path_.string());
}

void ResultFile::count(std::string_view result) {
  ++tally_.answered;
  if (!is_success(result)) ++tally_.failed;
}

}  // namespace relight::batch
