#include "front/hub/hub.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "common/base/log.h"
#include "front/hub/cache.h"
#include "front/hub/config.h"
#include "front/hub/download.h"
#include "front/hub/remote.h"

namespace relight::hub {
namespace {

namespace fs = std::filesystem;

// How much of what is wanted a snapshot holds.
enum class Holding : uint8_t { kTooLittle, kEssentials, kAll };

bool is_repo_name(std::string_view name) {
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.' ||
           letter == '/';
  };
  return stays_inside(name) && std::ranges::all_of(name, allowed) &&
         std::ranges::count(name, '/') <= 1 && !name.starts_with('.') && !name.ends_with('/');
}

// For a snapshot that an older client made, which kept no listing. It has names only.
Listing files_in(const fs::path& snapshot) {
  Listing listing;
  std::error_code error;
  for (fs::recursive_directory_iterator it(snapshot, error), end; !error && it != end;
       it.increment(error)) {
    listing[it->path().lexically_relative(snapshot)];
  }
  return listing;
}

Holding inspect(const RepoCache& cache, const std::string& commit, Contents contents) {
  const fs::path snapshot = cache.snapshot(commit);
  const auto present = [&](std::string_view path) {
    std::error_code ignored;
    return fs::exists(snapshot / path, ignored);
  };
  const std::optional<Listing> known = cache.listing(commit);
  const Listing listing = known ? *known : files_in(snapshot);
  const std::vector<std::string> weights = weight_files(listing, contents, snapshot);
  const bool usable =
      contents == Contents::kTokenizer
          ? present("tokenizer.json") || present("vocab.json") || present("vocab.txt")
          : present(config_file(contents)) && !weights.empty() &&
                std::ranges::all_of(weights, present);
  if (!usable) return Holding::kTooLittle;
  if (known)
    return std::ranges::all_of(small_files(*known, contents), present) ? Holding::kAll
                                                                       : Holding::kEssentials;
  if (contents == Contents::kAdapter) return Holding::kAll;

  // An older client that loaded the model has fetched each of these, or noted its absence.
  const auto settled = [&](std::string_view path) {
    return present(path) || cache.known_absent(commit, path);
  };
  const bool whole = settled("tokenizer.json") && settled("tokenizer_config.json") &&
                     settled("generation_config.json") &&
                     (contents == Contents::kTokenizer || has_every_shard(listing, snapshot));
  return whole ? Holding::kAll : Holding::kEssentials;
}

Result<fs::path> fetch_from_hub(const Config& config, const RepoCache& cache,
                                const std::string& repo, const std::string& revision,
                                Contents contents) {
  Remote remote(config, repo);
  Commit commit{config, cache, repo, TRY(remote.commit_of(revision, config_file(contents)))};
  if (std::optional<Listing> known = cache.listing(commit.hash)) {
    commit.listing = *std::move(known);
  } else {
    commit.listing = TRY(remote.listing(commit.hash));
    TRY(cache.remember_listing(commit.hash, commit.listing));
  }

  if (contents != Contents::kTokenizer && !commit.listing.contains(config_file(contents))) {
    return configuration_error("{} has no {}, which Relight needs.", repo, config_file(contents));
  }

  fs::path snapshot = cache.snapshot(commit.hash);
  TRY(download(commit, small_files(commit.listing, contents)));
  const std::vector<std::string> weights = weight_files(commit.listing, contents, snapshot);
  if (weights.empty() && contents != Contents::kTokenizer) {
    return configuration_error(
        "{} has no weights as safetensors, the only format that Relight reads.", repo);
  }
  TRY(download(commit, weights));
  TRY(cache.remember_commit(revision, commit.hash));
  return snapshot;
}

}  // namespace

Result<fs::path> fetch(const Source& source, Contents contents) {
  std::error_code ignored;
  if (fs::is_directory(source.name, ignored)) return fs::absolute(source.name);
  if (fs::exists(source.name, ignored)) {
    return configuration_error("{} is a file; name the folder that holds {}.", source.name,
                               config_file(contents));
  }
  if (!is_repo_name(source.name)) {
    return configuration_error("'{}' is neither a folder nor a hub name such as org/model.",
                               source.name);
  }
  const std::string revision = source.revision.empty() ? "main" : source.revision;
  if (!stays_inside(revision)) return configuration_error("'{}' is not a revision.", revision);

  const Config config = read_config(source);
  const RepoCache cache(config.cache, source.name);
  const std::optional<std::string> commit = cache.commit_of(revision);
  const Holding holding = commit ? inspect(cache, *commit, contents) : Holding::kTooLittle;
  if (holding == Holding::kAll) return cache.snapshot(*commit);

  Result<fs::path> fetched =
      config.offline
          ? configuration_error(
                "'{}' is neither a folder nor wholly in {}, and HF_HUB_OFFLINE forbids a download.",
                source.name, config.cache.string())
          : fetch_from_hub(config, cache, source.name, revision, contents);
  if (fetched || holding == Holding::kTooLittle) return fetched;
  log::warning("{} Going on with the files that are cached.", fetched.error().message);
  return cache.snapshot(*commit);
}

}  // namespace relight::hub
