#include "commands/batch/result_file.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <sys/file.h>

#include <array>
#include <cerrno>
#include <limits>

#include "commands/batch/entry.h"

namespace relight::batch {
namespace {

constexpr std::string_view kOpening = R"({"id":")";
constexpr std::string_view kIdOfAnyVersion = "batch_req_v";
constexpr int kVersion = 1;

std::string id_of_this_version() { return fmt::format("{}{}_", kIdOfAnyVersion, kVersion); }

// Whether the result's id starts with `prefix`, as far as it was written.
bool id_starts_with(const Line& result, std::string_view prefix) {
  const std::string wanted = fmt::format("{}{}", kOpening, prefix);
  return result.text.starts_with(wanted) || (!result.ended && wanted.starts_with(result.text));
}

}  // namespace

uint64_t digest(std::string_view text) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> bytes{};
  SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(), bytes.data());
  uint64_t value = 0;
  for (size_t i = 0; i < sizeof value; ++i) value = (value << 8) | bytes[i];
  return value;
}

Result<ResultFile> ResultFile::open(const std::filesystem::path& path, std::string_view model,
                                    LineReader& requests) {
  UniqueFd fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!fd) return errno_error("write " + path.string());
  ResultFile file(path, model, std::move(fd));
  if (std::filesystem::is_regular_file(path)) TRY(file.resume(requests));
  return file;
}

ResultFile::ResultFile(std::filesystem::path path, std::string_view model, UniqueFd file)
    : path_(std::move(path)),
      id_prefix_(fmt::format("{}{:08x}_", id_of_this_version(), digest(model) >> 32)),
      file_(std::move(file)) {}

std::string ResultFile::id_for(int64_t index, const Line& request) const {
  return fmt::format("{}{}_{:016x}", id_prefix_, index, digest(request.text));
}

Result<void> ResultFile::resume(LineReader& requests) {
  // Some network file systems have no locks, which is no reason to stop.
  if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return configuration_error("Another run is writing {}.", path_.string());
  }
  LineReader results = TRY(LineReader::open(path_, std::numeric_limits<size_t>::max()));
  while (const std::optional<Line> result = TRY(results.next())) {
    TRY(check_origin(*result));
    if (!result->ended) {
      if (::ftruncate(file_.get(), result->offset) == 0) return {};
      return errno_error("write " + path_.string());
    }
    const std::optional<Line> request = TRY(requests.next());
    if (!request) return refusal("holds the results of a different input, with more lines");
    if (!id_starts_with(*result, id_for(tally_.answered, *request))) {
      return refusal(fmt::format(
          "holds the results of a different input: its line {} does not answer the input's line {}",
          result->number, request->number));
    }
    count(result->text);
  }
  return {};
}

Result<void> ResultFile::check_origin(const Line& result) const {
  if (!id_starts_with(result, kIdOfAnyVersion)) {
    return refusal(fmt::format("is not an output of run-batch, from line {}", result.number));
  }
  if (!id_starts_with(result, id_of_this_version())) {
    return refusal("is in the format of another version of Relight");
  }
  if (!id_starts_with(result, id_prefix_)) return refusal("holds the results of another model");
  if (result.ended && !result.text.ends_with('}')) {
    return refusal(fmt::format("is damaged at line {}", result.number));
  }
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
