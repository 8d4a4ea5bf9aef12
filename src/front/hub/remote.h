#pragma once

#include <cstdint>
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
  Remote(const Config& config, std::string_view repo) : config_(config), repo_(repo) {}

  // Asks about `file`, so that a gated repository is refused before anything is downloaded.
  Result<std::string> commit_of(std::string_view revision, std::string_view file);
  Result<Listing> listing(std::string_view commit);
  // The hub may ignore `offset`: then the status that `on_data` sees is 200, not 206.
  Result<void> download(std::string_view commit, std::string_view path, int64_t offset,
                        client::OnData on_data);

 private:
  client::Request request(client::Method method, std::string url) const;
  Result<client::Response> send_patiently(const client::Request& request);
  std::string file_url(std::string_view revision, std::string_view path) const;
  Error refusal(const client::Response& response, std::string_view revision) const;

  const Config& config_;
  const std::string repo_;
  client::Client client_;
};

}  // namespace relight::hub
