#pragma once

// A call's journal, as the front writes and reads it. The edge keeps the entries, and gives them to
// the next front with the call, whose handler then simply runs again. A writer that is shown the
// same updates, and draws the same ids, comes to the same state, so no dialect has code for
// resuming.

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "front/budget/budget.h"
#include "front/request/reply.h"
#include "front/request/resumption.h"

namespace relight::api {

class Journal final : public engine::Keepsakes, public std::enable_shared_from_this<Journal> {
 public:
  // Who reads the updates: the call's Generation, or a response that runs in the background.
  enum class Track : uint8_t { kReply, kBackground };

  // What the edge chose when the call came, and how to reach it from any thread.
  struct Link {
    std::string secret;
    int64_t unix_time = 0;
    bool is_retry = false;  // An earlier front was sent the call, and may have acted on it.
    std::function<void(std::string entries)> append;
    std::function<void()> detach;  // The call goes on, whatever becomes of its client.
  };

  // While it lasts, this thread's ids, times and generations belong to that journal, or to none.
  class Scope {
   public:
    explicit Scope(Journal* journal);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Journal* outer_;
  };

  static Result<std::shared_ptr<Journal>> open(Link link, std::string_view earlier_entries);
  static Journal* current();
  static std::shared_ptr<Journal> share_current();

  explicit Journal(Link link) : link_(std::move(link)) {}

  const Link& link() const { return link_; }
  // The call's next bytes, which only who knows the secret can guess.
  std::string draw(size_t bytes);

  // Null unless an earlier front's engine had accepted the request.
  std::shared_ptr<const engine::Resumption> resumption() const { return resumption_; }
  // The deltas that an earlier front's reader had. Nothing if it had not even begun.
  std::optional<std::vector<engine::Delta>>& past(Track track);

  // Adds the entry of an Accepted or a Delta.
  static void write(std::string& entries, Track track, const engine::Update& update);

  std::optional<std::string> recall(std::string_view key) override;
  void keep(std::string_view key, std::string_view value) override;

 private:
  const Link link_;
  std::atomic<uint64_t> draws_ = 0;
  std::shared_ptr<engine::Resumption> resumption_;
  std::array<std::optional<std::vector<engine::Delta>>, 2> past_;
  std::mutex mutex_;
  std::map<std::string, std::deque<std::string>, std::less<>> keepsakes_;
};

}  // namespace relight::api
