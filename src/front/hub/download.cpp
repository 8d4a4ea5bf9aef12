#include "front/hub/download.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>

#include "common/base/logging/log.h"
#include "common/base/logging/progress_bar.h"
#include "front/hub/patience.h"
#include "front/hub/remote.h"

namespace relight::hub {
namespace {

namespace fs = std::filesystem;

constexpr size_t kThreads = 4;
constexpr int64_t kWorthAProgressBar = 16 << 20;

// 0 if there is no such file.
int64_t size_of(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  return error ? 0 : static_cast<int64_t>(size);
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Result<std::string> checksum(int fd, const FileInfo& info) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  const bool in_git = info.lfs_sha256.empty();
  EVP_DigestInit_ex(hash.get(), in_git ? EVP_sha1() : EVP_sha256(), nullptr);
  if (in_git) {
    const std::string header = fmt::format("blob {}", info.size);
    EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1);
  }
  std::vector<unsigned char> buffer(1 << 20);
  off_t offset = 0;
  while (const ssize_t count =
             TEMP_FAILURE_RETRY(::pread(fd, buffer.data(), buffer.size(), offset))) {
    if (count < 0) return errno_error("read a download");
    EVP_DigestUpdate(hash.get(), buffer.data(), count);
    offset += count;
  }
  unsigned length = 0;
  EVP_DigestFinal_ex(hash.get(), buffer.data(), &length);
  return fmt::format("{:02x}", fmt::join(buffer.data(), buffer.data() + length, ""));
}

// One blob, while its lock is held.
class BlobDownload {
 public:
  BlobDownload(const Commit& commit, const std::string& path, ProgressBar* bar,
               const std::atomic<bool>& abandoned)
      : commit_(commit),
        path_(path),
        info_(commit.listing.at(path)),
        partial_(commit.cache.partial_blob(info_)),
        bar_(bar),
        abandoned_(abandoned) {}

  Result<void> run(Remote& remote) {
    file_.reset(::open(partial_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file_) return errno_error("write " + partial_.string());
    size_ = size_of(partial_);
    // What an earlier run left may be damaged, so a resumed file gets a second try.
    for (int tries = size_ > 0 ? 2 : 1; tries > 0; --tries) {
      TRY(fill(remote));
      if (TRY(checksum(file_.get(), info_)) == info_.blob_name()) return publish();
      TRY(start_over());
    }
    return make_error(ErrorKind::kSystem,
                      "{} of {} arrived with the wrong checksum; try again, and check any proxy.",
                      path_, commit_.repo);
  }

 private:
  Result<void> fill(Remote& remote) {
    int64_t furthest = size_;
    for (Patience patience; size_ < info_.size;) {
      const Result<void> outcome = request_rest(remote);
      if (size_ >= info_.size) break;
      const Error error = outcome ? make_error(ErrorKind::kSystem, "{} of {} arrived cut short.",
                                               path_, commit_.repo)
                                  : outcome.error();
      if (size_ > furthest) patience.note_progress();
      furthest = std::max(furthest, size_);
      TRY(patience.wait_out(error, remote.asked_pause(), abandoned_));
    }
    return {};
  }

  Result<void> request_rest(Remote& remote) {
    bool first = true;
    return remote.download(
        commit_.hash, path_, size_,
        [&](const client::Response& head, std::string_view piece) -> Result<void> {
          if (abandoned_) return configuration_error("Another download failed.");
          if (std::exchange(first, false) && head.status != 206) TRY(start_over());
          TRY(append(piece));
          if (size_ > info_.size) return configuration_error("{} is longer than listed.", path_);
          return {};
        });
  }

  Result<void> append(std::string_view piece) {
    while (!piece.empty()) {
      const ssize_t count =
          TEMP_FAILURE_RETRY(::pwrite(file_.get(), piece.data(), piece.size(), size_));
      if (count < 0)
        return configuration_error("{}", errno_error("write " + partial_.string()).message);
      piece.remove_prefix(count);
      resize(size_ + count);
    }
    return {};
  }

  Result<void> start_over() {
    if (::ftruncate(file_.get(), 0) != 0) return errno_error("empty " + partial_.string());
    resize(0);
    return {};
  }

  void resize(int64_t size) {
    if (bar_ != nullptr) bar_->advance(size - size_);
    size_ = size;
  }

  Result<void> publish() {
    const fs::path blob = commit_.cache.blob(info_);
    // A blob is never checked again, so it must be whole even after a power cut.
    if (::fdatasync(file_.get()) != 0 || ::rename(partial_.c_str(), blob.c_str()) != 0) {
      return errno_error("write " + blob.string());
    }
    return {};
  }

  const Commit& commit_;
  const std::string& path_;
  const FileInfo& info_;
  const fs::path partial_;
  ProgressBar* const bar_;
  const std::atomic<bool>& abandoned_;
  UniqueFd file_;
  int64_t size_ = 0;
};

Result<void> download_one(const Commit& commit, const std::string& path, Remote& remote,
                          ProgressBar* bar, const std::atomic<bool>& abandoned) {
  const FileInfo& info = commit.listing.at(path);
  const UniqueFd lock = TRY(commit.cache.lock(info));
  if (!is_present(commit.cache.blob(info)))
    TRY(BlobDownload(commit, path, bar, abandoned).run(remote));
  return commit.cache.link(commit.hash, path, info);
}

Result<void> download_together(const Commit& commit, std::span<const std::string> paths,
                               ProgressBar* bar) {
  std::atomic<size_t> next = 0;
  std::atomic<bool> abandoned = false;
  Result<void> first_failure;
  const auto work = [&] {
    Remote remote(commit.config, commit.repo);
    for (size_t index = next++; index < paths.size() && !abandoned; index = next++) {
      const Result<void> outcome = download_one(commit, paths[index], remote, bar, abandoned);
      if (!outcome && !abandoned.exchange(true)) first_failure = outcome;
    }
  };
  std::vector<std::jthread> threads;
  while (threads.size() < std::min(kThreads, paths.size())) threads.emplace_back(work);
  threads.clear();
  return first_failure;
}

}  // namespace

Result<void> download(const Commit& commit, const std::vector<std::string>& paths) {
  std::vector<std::string> missing;
  int64_t total = 0;
  int64_t resumed = 0;
  for (const std::string& path : paths) {
    if (is_present(commit.cache.snapshot(commit.hash) / path)) continue;
    missing.push_back(path);
    const FileInfo& info = commit.listing.at(path);
    if (is_present(commit.cache.blob(info))) continue;
    total += info.size;
    resumed += size_of(commit.cache.partial_blob(info));
  }

  std::error_code unknown;
  const uintmax_t room = fs::space(commit.config.cache, unknown).available;
  if (!unknown && std::cmp_less(room, total - resumed)) {
    return configuration_error(
        "{} needs {:.1f} GB in {}, which has {:.1f} GB free; make room, or use --download-dir.",
        commit.repo, (total - resumed) / 1e9, commit.config.cache.string(), room / 1e9);
  }

  std::optional<ProgressBar> bar;
  if (total >= kWorthAProgressBar && commit.config.show_progress) {
    log::info("Downloading {} into {}.", commit.repo, commit.config.cache.string());
    bar.emplace("Downloading", total, ProgressBar::Unit::kBytes, resumed);
  }
  return download_together(commit, missing, bar ? &*bar : nullptr);
}

}  // namespace relight::hub
