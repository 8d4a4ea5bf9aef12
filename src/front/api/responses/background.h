#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "front/api/responses/responses_writer.h"
#include "front/api/responses/store.h"
#include "front/api/writing/generation.h"
#include "front/request/mailbox.h"
#include "front/request/reply.h"

namespace relight::api {

// Reads the responses that run with no client waiting for them, and writes them to the store, whose
// bound therefore covers them. For any thread.
class BackgroundResponses {
 public:
  explicit BackgroundResponses(ResponseStore& store) : store_(store) {}

  // The answer is the engine's refusal; else the stream, if `stored` has a place for events; else
  // the queued response.
  Generation start(KeyNumber key, StoredResponse stored, engine::Reply reply,
                   std::unique_ptr<ResponsesWriter> writer);

  // The events after the one with that sequence number, those still to come included.
  Result<Generation> follow(KeyNumber key, std::string_view id, int64_t after);

  Result<void> cancel(KeyNumber key, std::string_view id);

 private:
  // A client that waits for text, which comes as deltas.
  struct Follower {
    std::shared_ptr<engine::Mailbox> mailbox = std::make_shared<engine::Mailbox>();
    int64_t events_to_skip = 0;

    // Skips also the events that an earlier front sent to this call.
    void resume();
    void send(std::string_view events);
    Generation answer(bool streamed) const;
  };

  struct Job {
    KeyNumber key = 0;
    engine::Reply reply;
    std::unique_ptr<ResponsesWriter> writer;
    StoredResponse unaccepted;
    std::optional<ResponseSerial> serial;  // Once it is accepted.
    std::vector<Follower> followers;
    std::shared_ptr<Journal> journal = Journal::share_current();
  };

  using Jobs = std::map<uint64_t, Job>;

  void read_until(const std::stop_token& stop);
  bool advance(Job& job);
  void accept(Job& job, engine::Accepted accepted, std::string& events);
  bool publish(Job& job, std::string_view events);
  void end(Jobs::iterator job);
  Jobs::iterator find(ResponseSerial serial);

  ResponseStore& store_;

  // The engine's threads take only this lock.
  std::mutex news_mutex_;
  std::condition_variable_any news_;
  std::set<uint64_t> jobs_with_news_;

  std::mutex mutex_;
  Jobs jobs_;
  uint64_t next_job_ = 0;
  std::jthread reader_;  // Starts with the first job.
};

// All that outlives a call to /v1/responses.
struct KeptResponses {
  explicit KeptResponses(const options::ReplySettings& settings) : store(settings) {}

  ResponseStore store;
  BackgroundResponses background{store};
};

}  // namespace relight::api
