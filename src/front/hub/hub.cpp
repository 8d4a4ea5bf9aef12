#include "front/hub/hub.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "common/base/files/pinned_folder.h"
#include "common/base/logging/log.h"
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
  // The cache spells a slash as "--", so a name with that would find another's files.
  return stays_inside(name) && std::ranges::all_of(name, allowed) &&
         name.find("--") == std::string_view::npos && std::ranges::count(name, '/') <= 1 &&
         !name.starts_with('.') && !name.ends_with('/');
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

Listing visible_part(Listing listing, const std::vector<std::string>& hidden) {
  std::erase_if(listing, [&](const auto& file) { return matches_any(hidden, file.first); });
  return listing;
}

Holding inspect(const RepoCache& cache, const std::string& commit, Contents contents,
                const std::vector<std::string>& hidden) {
  const fs::path snapshot = cache.snapshot(commit);
  const auto present = [&](std::string_view path) {
    std::error_code ignored;
    return fs::exists(snapshot / path, ignored);
  };
  const std::optional<Listing> known = cache.listing(commit);
  const Listing listing = visible_part(known ? *known : files_in(snapshot), hidden);
  const std::vector<std::string> weights = weight_files(listing, contents, snapshot);
  const Listing held = visible_part(files_in(snapshot), hidden);
  const bool usable =
      contents == Contents::kTokenizer
          ? !vocabulary_files(held).empty()
          : has_config(held, contents) && !weights.empty() && std::ranges::all_of(weights, present);
  if (!usable) return Holding::kTooLittle;
  if (known)
    return std::ranges::all_of(small_files(listing, contents), present) ? Holding::kAll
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

Result<void> complete_snapshot(Remote& remote, Commit commit, Contents contents,
                               const std::vector<std::string>& hidden, const Check& check) {
  const RepoCache& cache = commit.cache;
  if (std::optional<Listing> known = cache.listing(commit.hash)) {
    commit.listing = *std::move(known);
  } else {
    commit.listing = TRY(remote.listing(commit.hash));
    TRY(cache.remember_listing(commit.hash, commit.listing));
  }
  commit.listing = visible_part(std::move(commit.listing), hidden);

  if (contents != Contents::kTokenizer && !has_config(commit.listing, contents)) {
    return configuration_error(
        "{} has no {}, which Relight needs.", commit.repo,
        matches_any(hidden, "config.json") ? "params.json" : config_file(contents));
  }

  const fs::path snapshot = cache.snapshot(commit.hash);
  TRY(download(commit, small_files(commit.listing, contents)));
  const std::vector<std::string> weights = weight_files(commit.listing, contents, snapshot);
  if (weights.empty() && contents != Contents::kTokenizer) {
    return configuration_error(
        "{} has no weights as safetensors, the only format that Relight reads{}.", commit.repo,
        hidden.empty() ? "" : ", or none in the files that --load-format chooses");
  }
  if (check) TRY(check(snapshot));
  return download(commit, weights);
}

Result<fs::path> fetch_repository(const Config& config, const Source& source,
                                  const std::string& revision, Contents contents,
                                  const Check& check) {
  const std::string& repo = source.name;
  const RepoCache cache(config.cache, repo);
  const std::optional<std::string> cached = cache.commit_of(revision);
  const Holding holding =
      cached ? inspect(cache, *cached, contents, source.hidden) : Holding::kTooLittle;
  const bool can_do_without_hub = holding != Holding::kTooLittle;
  const auto do_without_hub = [&](const Error& trouble) -> Result<fs::path> {
    if (!can_do_without_hub) return trouble;
    log::warning("{} Going on with the files that are cached, of commit {:.12}.", trouble.message,
                 *cached);
    return cache.snapshot(*cached);
  };
  if (holding == Holding::kAll && (config.offline || cached == revision)) {
    return cache.snapshot(*cached);
  }
  if (config.offline) {
    return do_without_hub(configuration_error(
        "'{}' is neither a folder nor wholly in {}, and HF_HUB_OFFLINE forbids a download.", repo,
        config.cache.string()));
  }

  Remote remote(config, repo, /*is_patient=*/!can_do_without_hub);
  const Result<std::optional<std::string>> found =
      remote.commit_of(revision, config_file(contents));
  if (!found) return do_without_hub(found.error());
  if (!*found) return configuration_error("{} has no revision '{}'.", repo, revision);
  const std::string& commit = **found;
  const bool has_moved = cached && commit != *cached;
  if (has_moved) {
    log::info("The revision '{}' of {} has moved from {:.12} to {:.12}.", revision, repo, *cached,
              commit);
  }

  if (inspect(cache, commit, contents, source.hidden) != Holding::kAll) {
    Remote lister(config, repo, /*is_patient=*/has_moved || !can_do_without_hub);
    const Result<void> completed =
        complete_snapshot(lister, {config, cache, repo, commit}, contents, source.hidden, check);
    if (!completed && !has_moved) return do_without_hub(completed.error());
    if (!completed && !can_do_without_hub) return completed.error();
    if (!completed) {
      return make_error(completed.error().kind, "{} `--revision {}` would use what is cached.",
                        completed.error().message, *cached);
    }
  }
  // Only now, so that the old commit still serves offline if a download fails. A cache that is
  // read-only can be used without this.
  if (const Result<void> noted = cache.remember_commit(revision, commit); !noted) {
    log::warning("{}", noted.error().message);
  }
  return cache.snapshot(commit);
}

}  // namespace

Result<fs::path> fetch(const Source& source, Contents contents, const Check& check) {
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
  return fetch_repository(read_config(source), source, revision, contents, check);
}

}  // namespace relight::hub
