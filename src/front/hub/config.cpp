#include "front/hub/config.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <optional>

#include "common/base/environment.h"
#include "common/base/file.h"

namespace relight::hub {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> first_of(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::optional<std::string> value = environment_variable(name)) return value;
  }
  return std::nullopt;
}

bool is_on(const char* name) {
  const std::string value = environment_variable(name).value_or("");
  return std::ranges::any_of(
      std::initializer_list{"1", "on", "yes", "true"},
      [&](const char* word) { return ::strcasecmp(value.c_str(), word) == 0; });
}

fs::path home_folder() {
  if (const std::optional<std::string> home = environment_variable("HOME")) return *home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : "/";
}

fs::path path_or(const std::optional<std::string>& given, const fs::path& otherwise) {
  if (!given) return otherwise;
  return given->starts_with("~/") ? home_folder() / given->substr(2) : fs::path(*given);
}

std::string stored_token(const fs::path& hub_home) {
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  if (const auto token = first_of({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) return *token;
  const Result<std::string> file =
      read_text_file(path_or(first_of({"HF_TOKEN_PATH"}), hub_home / "token"));
  return file ? *file : "";
}

}  // namespace

Config read_config(const Source& source) {
  const fs::path user_cache = path_or(first_of({"XDG_CACHE_HOME"}), home_folder() / ".cache");
  const fs::path hub_home = path_or(first_of({"HF_HOME"}), user_cache / "huggingface");
  const std::optional<std::string> cache = source.download_dir.empty()
                                               ? first_of({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"})
                                               : source.download_dir;
  const double stall_seconds =
      std::strtod(first_of({"HF_HUB_DOWNLOAD_TIMEOUT"}).value_or("").c_str(), nullptr);

  Config config{
      .cache = fs::absolute(path_or(cache, hub_home / "hub")),
      .endpoint = first_of({"HF_ENDPOINT"}).value_or("https://huggingface.co"),
      .token = source.token.empty() ? stored_token(hub_home) : source.token,
      .offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
      .show_progress = !is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
      .stall_timeout = from_seconds(stall_seconds > 0 ? std::min(stall_seconds, 3600.0) : 10),
  };
  while (config.endpoint.ends_with('/')) config.endpoint.pop_back();
  // A token from a file or a Kubernetes secret often ends in a newline.
  std::erase_if(config.token, [](unsigned char letter) { return std::isspace(letter) != 0; });
  return config;
}

}  // namespace relight::hub
