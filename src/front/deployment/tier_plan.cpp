#include "front/deployment/tier_plan.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <span>
#include <string>

#include "common/base/files/held_file.h"
#include "common/base/files/private_folder.h"
#include "common/base/logging/log.h"
#include "common/base/machine.h"
#include "common/base/numeric.h"

namespace relight::engine {
namespace {

// Relight removes files in this one, so it never uses the folder that it is given itself.
constexpr const char* kOwnFolder = "relight-kv";
constexpr const char* kSecretFile = "secret";
constexpr int64_t kUsualSwapBytes = 4 * kGiB;
constexpr int64_t kUsualFolderBytes = 16 * kGiB;
// For each rank, on the way to and from disk.
constexpr int64_t kStagingBytes = kGiB;
// What was not asked for by --kv-offloading-size takes at most one byte of memory in so many.
constexpr int64_t kMemoryPerUnasked = 4;

// Any eight bytes will do, so a damaged secret only makes every key a miss.
Result<uint64_t> find_or_keep_secret(const std::filesystem::path& folder, uint64_t fresh) {
  const UniqueFd opened = TRY(open_private_folder(folder));
  const UniqueFd file = TRY(open_private_file(opened.get(), kSecretFile));
  ::flock(file.get(), LOCK_EX);
  uint64_t secret = 0;
  constexpr ssize_t kSize = sizeof secret;
  if (::pread(file.get(), &secret, kSize, 0) == kSize && secret != 0) return secret;
  if (::pwrite(file.get(), &fresh, kSize, 0) == kSize) return fresh;
  return Error{.kind = ErrorKind::kUnavailable, .message = errno_error("write there").message};
}

// Files on disk are named by this, so what is added to it makes them all misses. Workers add the
// cache's shape, and a measurement of their arithmetic.
uint64_t identity_of(const ServedModel& model, const core::ReplicaConfig& replica,
                     const protocol::WorkerConfig& worker) {
  std::string facts =
      fmt::format("{:x} {} {} {} {} {} {} {} {} {} {}", digest_of(std::span(&model.files, 1)),
                  worker.config_overrides, worker.dtype, worker.quantization, worker.fp8_kv_cache,
                  worker.block_size, worker.max_lora_rank, worker.tensor_parallel_size,
                  worker.pipeline_parallel_size, worker.batch_invariant, replica.prefix_caching);
  if (has_network(worker.draft.method)) {
    facts += fmt::format(" {} {} {:x}", name_of(worker.draft.method), worker.draft.quantization,
                         model.draft.files ? digest_of(std::span(&model.draft.files, 1)) : 0);
  }
  return digest_bytes(facts, replica.hash_seed);
}

Result<int64_t> host_bytes_of_rank(const options::Settings& settings, int64_t ranks) {
  const options::TierSettings& asked = settings.tiers;
  const options::ParallelSettings& parallel = settings.parallel;
  const int64_t workers_here = ceil_div(ranks * parallel.data_parallel_size, parallel.nnodes);
  const int64_t memory = memory_limits().total;
  const int64_t offloading = asked.offloading_bytes.value_or(0) / ranks;
  if (offloading * workers_here > memory) {
    return configuration_error(
        "--kv-offloading-size would take {:.1f} GiB of this host, which has {:.1f} GiB; lower it.",
        1.0 * offloading * workers_here / kGiB, 1.0 * memory / kGiB);
  }
  int64_t other = 0;
  if (asked.preemption_mode != "recompute") {
    other = asked.swap_bytes.value_or(asked.preemption_mode == "swap" ? kUsualSwapBytes : 0);
  }
  if (!asked.folder.empty() && offloading == 0 && other == 0) other = kStagingBytes;
  return std::max(offloading, std::min(other, memory / kMemoryPerUnasked / workers_here));
}

}  // namespace

Result<void> plan_tiers(const options::Settings& settings, const ServedModel& model,
                        core::ReplicaConfig& replica, protocol::WorkerConfig& worker) {
  const options::TierSettings& asked = settings.tiers;
  protocol::TierConfig& tiers = worker.tiers;
  const int64_t ranks = int64_t{worker.tensor_parallel_size} * worker.pipeline_parallel_size;
  if (asked.folder.empty() && asked.folder_bytes) {
    return configuration_error("--kv-cache-dir-size needs --kv-cache-dir.");
  }
  if (!asked.folder.empty() && !replica.prefix_caching) {
    return configuration_error("--kv-cache-dir needs {}.",
                               replica.uses_kv ? "--enable-prefix-caching" : "a model that has KV");
  }
  if (!asked.folder.empty()) {
    const std::filesystem::path folder = std::filesystem::absolute(asked.folder) / kOwnFolder;
    if (const Result<uint64_t> secret = find_or_keep_secret(folder, replica.hash_seed)) {
      replica.hash_seed = *secret;
      tiers.folder = folder;
      tiers.folder_bytes = asked.folder_bytes.value_or(kUsualFolderBytes);
      tiers.disk_bytes = tiers.folder_bytes / ranks / settings.parallel.data_parallel_size;
    } else if (secret.error().kind == ErrorKind::kUnavailable) {
      log::warning("Nothing will be kept in --kv-cache-dir. {}", secret.error().message);
    } else {
      return configuration_error("--kv-cache-dir cannot be used. {}", secret.error().message);
    }
  }
  if (replica.uses_kv) tiers.host_bytes = TRY(host_bytes_of_rank(settings, ranks));
  tiers.identity = identity_of(model, replica, worker);
  replica.tiers = {
      .swaps = tiers.host_bytes > 0,
      .keeps_evicted = replica.prefix_caching && (asked.offloading_bytes || !tiers.folder.empty()),
      .uses_disk = !tiers.folder.empty()};
  return {};
}

Result<void> check_tiers_fit(const core::TierPolicy& policy, const CacheShape& shape,
                             const protocol::Inventory& inventory) {
  const int32_t least = shape.columns() + shape.state_blocks;
  if (policy.swaps && inventory.host_blocks < least) {
    return configuration_error(
        "Host memory for KV holds {} blocks, and the shortest prefix has {}; raise {}.",
        inventory.host_blocks, least,
        policy.keeps_evicted ? "--kv-offloading-size" : "--swap-space");
  }
  if (policy.uses_disk && inventory.disk_blocks < least) {
    return configuration_error(
        "--kv-cache-dir-size holds {} blocks, and the shortest prefix has {}; raise it.",
        inventory.disk_blocks, least);
  }
  return {};
}

}  // namespace relight::engine
