#include "front/hub/config.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <optional>

#include "common/base/environment.h"
#include "common/base/files/file.h"

namespace relight::hub {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> first_of(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::optional<std::string> value = environment_variable(name)) return value;
  }
  return std::nullopt;
}

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = first_of(names).value_or("");
  return std::ranges::any_of(
      std::initializer_list{"1", "on", "yes", "true"},
      [&](const char* word) { return ::strcasecmp(value.c_str(), word) == 0; });
}

fs::path home_folder() {
  if (const std::optional<std::string> home = environment_variable("HOME")) return *home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : "/";
}

Duration timeout_in(const char* name) {
  const double seconds = std::strtod(first_of({name}).value_or("").c_str(), nullptr);
  return from_seconds(seconds > 0 ? std::min(seconds, 3600.0) : 10);
}

// $NAME and ${NAME}, which no shell has seen if they come from a unit file or a manifest. One that
// is unset stays as it is.
std::string with_variables_expanded(std::string text) {
  const auto in_name = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  };
  for (size_t at = 0; (at = text.find('$', at)) != std::string::npos;) {
    const bool braced = text[at + 1] == '{';
    const size_t begin = at + (braced ? 2 : 1);
    size_t end = begin;
    while (in_name(text[end])) ++end;
    const auto value = environment_variable(text.substr(begin, end - begin));
    if (value && (!braced || text[end] == '}')) {
      text.replace(at, end + (braced ? 1 : 0) - at, *value);
      at += value->size();
    } else {
      ++at;
    }
  }
  return text;
}

fs::path path_or(const std::optional<std::string>& given, const fs::path& otherwise) {
  if (!given) return otherwise;
  const bool in_home = *given == "~" || given->starts_with("~/");
  return with_variables_expanded(in_home ? home_folder().string() + given->substr(1) : *given);
}

std::string stored_token(const fs::path& hub_home) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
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

  Config config{
      .cache = fs::absolute(path_or(cache, hub_home / "hub")),
      .endpoint = first_of({"HF_ENDPOINT"}).value_or("https://huggingface.co"),
      .token = source.token.empty() ? stored_token(hub_home) : source.token,
      .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .show_progress = !is_on({"HF_HUB_DISABLE_PROGRESS_BARS"}),
      .answer_timeout = timeout_in("HF_HUB_ETAG_TIMEOUT"),
      .stall_timeout = timeout_in("HF_HUB_DOWNLOAD_TIMEOUT"),
  };
  while (config.endpoint.ends_with('/')) config.endpoint.pop_back();
  // A token from a file or a Kubernetes secret often ends in a newline.
  std::erase_if(config.token, [](unsigned char letter) { return std::isspace(letter) != 0; });
  return config;
}

}  // namespace relight::hub
