#include "common/base/files/held_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string>
#include <thread>

#include "common/base/logging/progress_bar.h"
#include "common/base/machine.h"
#include "common/base/numeric.h"

namespace relight {
namespace {

// Digests depend on these two, and the ids of a batch's results on digests.
constexpr uint64_t kPieceBytes = 256 * 1024;
constexpr uint64_t kChunkBytes = 32 * kMiB;

constexpr int kMostDigestThreads = 16;
constexpr int64_t kSlowDigestBytes = 16 * kGiB;

// Only a lack of descriptors or memory may pass by itself.
Error cannot_read(const std::filesystem::path& path) {
  const bool may_pass = errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EIO;
  Error error = errno_error("read " + path.string());
  if (!may_pass) error.kind = ErrorKind::kConfiguration;
  return error;
}

Result<UniqueFd> open_to_read(const std::filesystem::path& path) {
  // Opening a FIFO would otherwise wait for a writer.
  UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd) return cannot_read(path);
  return fd;
}

Result<HeldFile::Stamp> stamp_of(int fd, const std::filesystem::path& path) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) return cannot_read(path);
  if (!S_ISREG(status.st_mode)) return configuration_error("{} is not a file.", path.string());
  const auto nanoseconds = [](timespec time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
  return HeldFile::Stamp{.inode = status.st_ino,
                         .size = static_cast<uint64_t>(status.st_size),
                         .modified = nanoseconds(status.st_mtim),
                         .changed = nanoseconds(status.st_ctim)};
}

}  // namespace

Result<HeldFile> HeldFile::open(const std::filesystem::path& path) {
  HeldFile file;
  file.path_ = path;
  file.fd_ = TRY(open_to_read(path));
  file.first_stamp_ = TRY(stamp_of(file.fd_.get(), path));
  return file;
}

HeldFile HeldFile::adopt(std::filesystem::path path, UniqueFd fd, const Stamp& first_stamp) {
  HeldFile file;
  file.path_ = std::move(path);
  file.fd_ = std::move(fd);
  file.first_stamp_ = first_stamp;
  return file;
}

Result<HeldFile::Stamp> HeldFile::stamp() const {
  const UniqueFd fd = TRY(descriptor());
  return stamp_of(fd.get(), path_);
}

Result<UniqueFd> HeldFile::descriptor() const {
  if (!fd_) return open_to_read(path_);
  UniqueFd copy(::fcntl(fd_.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return cannot_read(path_);
  return copy;
}

bool HeldFile::let_go_if_crowded() {
  // A new descriptor is the lowest that is free, so its number says how many are in use.
  // Connections may be confined to the lower half, and must have some of it.
  const auto is_crowded = [&] { return fd_.get() >= ::getdtablesize() / 4; };
  if (is_crowded()) raise_descriptor_limit();
  if (is_crowded()) fd_.reset();
  return !fd_;
}

Result<uint64_t> HeldFile::read(ByteRange range, uint64_t digest,
                                FunctionRef<Result<void>(std::string_view)> take) const {
  const UniqueFd fd = TRY(descriptor());
  std::string piece;
  for (const uint64_t end = range.offset + range.size; range.offset < end;) {
    piece.resize(std::min(kPieceBytes, end - range.offset));
    for (size_t filled = 0; filled < piece.size();) {
      const ssize_t count =
          TEMP_FAILURE_RETRY(::pread(fd.get(), piece.data() + filled, piece.size() - filled,
                                     static_cast<off_t>(range.offset)));
      if (count < 0) return cannot_read(path_);
      if (count == 0) return configuration_error("{} was cut short while in use.", path_.string());
      filled += count;
      range.offset += count;
    }
    digest = digest_bytes(piece, digest);
    TRY(take(piece));
  }
  return digest;
}

Result<std::vector<uint64_t>> digest_files(std::span<const HeldFile* const> files,
                                           ReadingProgress& progress) {
  struct Chunk {
    size_t file = 0;
    ByteRange range;
    Result<uint64_t> digest = uint64_t{0};
  };
  std::vector<Chunk> chunks;
  int64_t total = 0;
  for (size_t file = 0; file < files.size(); ++file) {
    const uint64_t size = files[file]->size();
    for (uint64_t offset = 0; offset < size; offset += kChunkBytes) {
      chunks.push_back({file, {offset, std::min(kChunkBytes, size - offset)}});
    }
    total += static_cast<int64_t>(size);
  }

  std::optional<ProgressBar> bar;
  if (total >= kSlowDigestBytes)
    bar.emplace("Reading weights", total, ProgressBar::Unit::kBytes, 0);
  const auto count = [&](std::string_view piece) -> Result<void> {
    if (progress.abandoned) return make_error(ErrorKind::kUnavailable, "The host is stopping.");
    progress.bytes += piece.size();
    if (bar) bar->advance(std::ssize(piece));
    return {};
  };
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < chunks.size(); i = next++) {
      chunks[i].digest = files[chunks[i].file]->read(chunks[i].range, 0, count);
      if (!chunks[i].digest) next = chunks.size();
    }
  };
  const auto threads =
      std::min<size_t>(std::min(usable_cpu_count(), kMostDigestThreads), chunks.size());
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < threads) helpers.emplace_back(work);
  work();
  helpers.clear();

  std::vector<uint64_t> digests(files.size());
  for (const Chunk& chunk : chunks) {
    digests[chunk.file] = mix_bits(digests[chunk.file] ^ TRY(chunk.digest));
  }
  return digests;
}

uint64_t digest_bytes(std::string_view bytes, uint64_t earlier) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), earlier);
}

}  // namespace relight
