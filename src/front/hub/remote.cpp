#include "front/hub/remote.h"

#include <algorithm>

#include "common/base/json.h"
#include "front/hub/json_fields.h"
#include "front/hub/patience.h"

namespace relight::hub {
namespace {

constexpr Duration kSilenceOnRetry = std::chrono::seconds(60);
constexpr int kMostPages = 1000;

// From `Link: <URL>; rel="next"`.
std::string next_page(const client::Response& response) {
  const std::string_view link = response.header("link").value_or("");
  const size_t end = link.find(R"(>; rel="next")");
  const size_t start = link.rfind('<', end);
  if (end == std::string_view::npos || start == std::string_view::npos) return "";
  return std::string(link.substr(start + 1, end - start - 1));
}

bool add_page(std::string_view body, Listing& listing) {
  const Result<json::value> page = parse_json(body);
  if (!page || !page->is_array()) return false;
  for (const json::value& item : page->get_array()) {
    if (!item.is_object()) return false;
    const json::object& entry = item.get_object();
    if (text_field(entry, "type") != "file") continue;
    const std::string path = text_field(entry, "path");
    FileInfo info{integer_field(entry, "size"), text_field(entry, "oid"),
                  text_field(object_field(entry, "lfs"), "oid")};
    if (!is_well_formed(path, info)) return false;
    listing.emplace(path, std::move(info));
  }
  return true;
}

}  // namespace

client::Request Remote::request(client::Method method, std::string url) const {
  client::Request result{
      .method = method, .url = std::move(url), .stall_timeout = config_.stall_timeout};
  if (!config_.token.empty() && result.url.starts_with(config_.endpoint + "/")) {
    result.headers.push_back("Authorization: Bearer " + config_.token);
  }
  return result;
}

Result<client::Response> Remote::send_patiently(client::Request request) {
  request.stall_timeout = config_.answer_timeout;
  for (Patience patience;;) {
    Result<client::Response> response = client_.send(request);
    if (!is_patient_ || (response && !is_busy(*response))) return response;
    TRY(response ? patience.wait_out(refusal(*response), pause_asked_by(*response))
                 : patience.wait_out(response.error(), std::nullopt));
    request.stall_timeout = std::max(request.stall_timeout, kSilenceOnRetry);
  }
}

std::string Remote::file_url(std::string_view revision, std::string_view path) const {
  // A revision such as refs/pr/1 is one segment of the URL.
  std::string segment = client::escape_path(revision);
  for (size_t at = 0; (at = segment.find('/', at)) != std::string::npos;)
    segment.replace(at, 1, "%2F");
  return fmt::format("{}/{}/resolve/{}/{}", config_.endpoint, repo_, segment,
                     client::escape_path(path));
}

Error Remote::refusal(const client::Response& response) const {
  const std::string_view code = response.header("x-error-code").value_or("");
  if (code == "GatedRepo") {
    return configuration_error(
        "{0} is gated: ask for access at {1}/{0}, and set HF_TOKEN to that account's token.", repo_,
        config_.endpoint);
  }
  std::string status = fmt::format("HTTP {}", response.status);
  if (const auto reason = response.header("x-error-message")) {
    status += fmt::format(", {:.200}", *reason);
  }
  if (code == "RepoNotFound" || response.status == 401 || response.status == 403 ||
      response.status == 404) {
    return configuration_error(
        "'{}' is neither a folder nor a model that {} will serve ({}): check the name, and {} "
        "if it is private.",
        repo_, config_.endpoint, status, config_.token.empty() ? "set HF_TOKEN" : "the token");
  }
  return make_error(is_busy(response) ? ErrorKind::kUnavailable : ErrorKind::kConfiguration,
                    "{} did not serve {} ({}).", config_.endpoint, repo_, status);
}

Result<std::optional<std::string>> Remote::commit_of(std::string_view revision,
                                                     std::string_view file) {
  const client::Response response =
      TRY(send_patiently(request(client::Method::kHead, file_url(revision, file))));
  if (response.header("x-error-code") == "RevisionNotFound") return std::nullopt;
  const std::string_view commit = response.header("x-repo-commit").value_or("");
  // The hub names the commit even if it lacks the file.
  const bool only_file_absent = response.status == 404 && !commit.empty();
  if (!response.ok() && !only_file_absent) return refusal(response);
  if (!is_hash(commit)) {
    return configuration_error(
        "{} does not answer as a model hub does; check HF_ENDPOINT and any proxy.",
        config_.endpoint);
  }
  return std::string(commit);
}

Result<Listing> Remote::listing(std::string_view commit) {
  Listing listing;
  std::string url =
      fmt::format("{}/api/models/{}/tree/{}?recursive=true", config_.endpoint, repo_, commit);
  for (int page = 0; page < kMostPages; ++page) {
    const client::Response response = TRY(send_patiently(request(client::Method::kGet, url)));
    if (!response.ok()) return refusal(response);
    if (!add_page(response.body, listing)) break;
    url = next_page(response);
    if (url.empty()) return listing;
  }
  return make_error(ErrorKind::kSystem, "{} sent a malformed list of the files in {}.",
                    config_.endpoint, repo_);
}

Result<void> Remote::download(std::string_view commit, std::string_view path, int64_t offset,
                              client::OnData on_data) {
  asked_pause_.reset();
  client::Request get = request(client::Method::kGet, file_url(commit, path));
  if (offset > 0) get.headers.push_back(fmt::format("Range: bytes={}-", offset));
  const client::Response response = TRY(client_.send(std::move(get), std::move(on_data)));
  if (response.ok()) return {};
  asked_pause_ = pause_asked_by(response);
  return refusal(response);
}

}  // namespace relight::hub
