#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/client/http.h"
#include "front/hub/config.h"
#include "front/hub/listing.h"

namespace relight::hub {

// One repository on the hub. An error that trying again may cure is kSystem or kUnavailable.
class Remote {
 public:
  // One that is not patient tries each question once, for a caller that can do without it.
  Remote(const Config& config, std::string_view repo, bool is_patient = true)
      : config_(config), repo_(repo), is_patient_(is_patient) {}

  // Asks about `file`, so that a gated repository is refused before anything is downloaded.
  // None if there is no such revision.
  Result<std::optional<std::string>> commit_of(std::string_view revision, std::string_view file);
  Result<Listing> listing(std::string_view commit);
  // The hub may ignore `offset`: then the status that `on_data` sees is 200, not 206.
  Result<void> download(std::string_view commit, std::string_view path, int64_t offset,
                        client::OnData on_data);
  // What the hub asked for when it last refused a download.
  std::optional<Duration> asked_pause() const { return asked_pause_; }

 private:
  client::Request request(client::Method method, std::string url) const;
  Result<client::Response> send_patiently(client::Request request);
  std::string file_url(std::string_view revision, std::string_view path) const;
  Error refusal(const client::Response& response) const;

  const Config& config_;
  const std::string repo_;
  const bool is_patient_;
  client::Client client_;
  std::optional<Duration> asked_pause_;
};

}  // namespace relight::hub
