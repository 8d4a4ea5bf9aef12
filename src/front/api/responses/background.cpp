#include "front/api/responses/background.h"

#include <algorithm>
#include <span>
#include <utility>
#include <variant>

#include "front/api/errors.h"

namespace relight::api {
namespace {

constexpr std::string_view kEventEnd = "\n\n";

// Passes on text that a ResponsesWriter has already written.
class RelayWriter final : public Writer {
 public:
  void begin(engine::Accepted /*accepted*/) override {}

  Response whole(std::span<const engine::Delta> choices) override {
    return {.body = choices.front().text};
  }

  void add(std::string& out, std::span<const engine::Delta> deltas) override {
    for (const engine::Delta& delta : deltas) out += delta.text;
  }
};

}  // namespace

void BackgroundResponses::Follower::resume() {
  Journal* journal = Journal::current();
  if (journal == nullptr || !journal->past(Journal::Track::kReply)) return;
  for (const engine::Delta& sent : *journal->past(Journal::Track::kReply)) {
    for (size_t at = 0; (at = sent.text.find(kEventEnd, at)) != std::string::npos;
         at += kEventEnd.size()) {
      ++events_to_skip;
    }
  }
}

void BackgroundResponses::Follower::send(std::string_view events) {
  for (; events_to_skip > 0 && !events.empty(); --events_to_skip) {
    events.remove_prefix(events.find(kEventEnd) + kEventEnd.size());
  }
  if (!events.empty()) mailbox->put(engine::Delta{.text = std::string(events)});
}

Generation BackgroundResponses::Follower::answer(bool streamed) const {
  const Journal::Scope scope(streamed ? Journal::current() : nullptr);
  return {engine::Reply(mailbox), std::make_unique<RelayWriter>(), {.streamed = streamed}};
}

Generation BackgroundResponses::start(KeyNumber key, StoredResponse stored, engine::Reply reply,
                                      std::unique_ptr<ResponsesWriter> writer) {
  Follower creator;
  creator.resume();
  Generation answer = creator.answer(stored.events.has_value());
  const std::scoped_lock lock(mutex_);
  const uint64_t number = next_job_++;
  reply.on_update([this, number] {
    const std::scoped_lock news_lock(news_mutex_);
    jobs_with_news_.insert(number);
    news_.notify_one();
  });
  jobs_.emplace(number, Job{.key = key,
                            .reply = std::move(reply),
                            .writer = std::move(writer),
                            .unaccepted = std::move(stored),
                            .followers = {creator}});
  if (!reader_.joinable()) {
    reader_ = std::jthread([this](const std::stop_token& stop) { read_until(stop); });
  }
  return answer;
}

Result<Generation> BackgroundResponses::follow(KeyNumber key, std::string_view id, int64_t after) {
  Follower follower{.events_to_skip = after + 1};
  follower.resume();
  follower.mailbox->put(engine::Accepted{});
  bool was_streamed = false;
  const auto send_past_events = [&](const StoredResponse& stored) {
    was_streamed = stored.events.has_value();
    if (was_streamed) follower.send(*stored.events);
  };
  const std::scoped_lock lock(mutex_);
  const ResponseSerial serial = TRY(store_.read(key, id, send_past_events));
  if (!was_streamed) {
    return invalid_request("stream", "{} was not made with both 'background' and 'stream'.",
                           quote(id));
  }
  if (const auto job = find(serial); job != jobs_.end()) {
    job->second.followers.push_back(follower);
  } else {
    follower.mailbox->put(engine::Finished{});
  }
  return follower.answer(true);
}

Result<void> BackgroundResponses::cancel(KeyNumber key, std::string_view id) {
  const auto ignore = [](const StoredResponse&) {};
  const std::scoped_lock lock(mutex_);
  const auto job = find(TRY(store_.read(key, id, ignore)));
  if (job == jobs_.end()) {
    return invalid_request("response_id", "{} is not running in the background.", quote(id));
  }
  job->second.writer->cancel();
  end(job);
  return {};
}

void BackgroundResponses::read_until(const std::stop_token& stop) {
  while (true) {
    std::unique_lock news_lock(news_mutex_);
    if (!news_.wait(news_lock, stop, [&] { return !jobs_with_news_.empty(); })) return;
    const std::set<uint64_t> numbers = std::exchange(jobs_with_news_, {});
    news_lock.unlock();
    if (stop.stop_requested()) return;
    for (const uint64_t number : numbers) {
      const std::scoped_lock lock(mutex_);
      const auto job = jobs_.find(number);
      if (job != jobs_.end() && !advance(job->second)) end(job);
    }
  }
}

// Whether it goes on.
bool BackgroundResponses::advance(Job& job) {
  const Journal::Scope scope(job.journal.get());
  std::string events;
  bool goes_on = true;
  for (engine::Update& update : job.reply.take()) {
    if (job.journal && !job.journal->past(Journal::Track::kBackground)) {
      std::string entry;
      Journal::write(entry, Journal::Track::kBackground, update);
      job.journal->link().append(std::move(entry));
    }
    if (auto* accepted = std::get_if<engine::Accepted>(&update)) {
      accept(job, std::move(*accepted), events);
    } else if (const auto* delta = std::get_if<engine::Delta>(&update)) {
      job.writer->add(events, std::span(delta, 1));
    } else if (!job.serial) {
      job.followers.front().mailbox->put(std::move(update));
      return false;
    } else {
      const auto* error = std::get_if<Error>(&update);
      error != nullptr ? job.writer->fail(events, *error) : job.writer->close(events);
      goes_on = false;
    }
  }
  if (!job.serial || publish(job, events)) return goes_on;
  if (goes_on) {
    events.clear();
    job.writer->fail(events,
                     make_error(ErrorKind::kOverloaded,
                                "It was dropped from the store (--responses-store-bytes)."));
    publish(job, events);
  }
  return false;
}

void BackgroundResponses::accept(Job& job, engine::Accepted accepted, std::string& events) {
  job.writer->begin(std::move(accepted));
  job.writer->open(events);
  Follower& creator = job.followers.front();
  const bool streamed = job.unaccepted.events.has_value();
  job.unaccepted.running = true;
  job.unaccepted.body = job.writer->response("in_progress").take();
  job.serial = store_.put(job.key, std::move(job.unaccepted));
  if (job.journal) job.journal->link().detach();
  creator.mailbox->put(engine::Accepted{});
  job.writer->on_end([this, &job](const Object& response, const Array& output) {
    store_.edit(job.key, *job.serial,
                [&](StoredResponse& stored) { stored.end(response, output); });
  });
  if (!streamed) {
    creator.send(job.writer->response("queued").text());
    creator.mailbox->put(engine::Finished{});
    job.followers.clear();
  }
  if (!job.journal) return;
  if (const auto past =
          std::exchange(job.journal->past(Journal::Track::kBackground), std::nullopt)) {
    job.writer->add(events, *past);
  }
}

// Whether the store still holds the response.
bool BackgroundResponses::publish(Job& job, std::string_view events) {
  std::erase_if(job.followers, [](const Follower& one) { return one.mailbox->is_abandoned(); });
  for (Follower& follower : job.followers) follower.send(events);
  return store_.edit(job.key, *job.serial, [&](StoredResponse& stored) {
    if (stored.events) *stored.events += events;
  });
}

void BackgroundResponses::end(Jobs::iterator job) {
  for (const Follower& follower : job->second.followers) follower.mailbox->put(engine::Finished{});
  jobs_.erase(job);
}

BackgroundResponses::Jobs::iterator BackgroundResponses::find(ResponseSerial serial) {
  return std::ranges::find_if(jobs_, [&](const auto& job) { return job.second.serial == serial; });
}

}  // namespace relight::api
