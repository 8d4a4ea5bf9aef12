#include "front/api/writing/generation.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace relight::api {
namespace {

int64_t count_entries(std::span<const ScoredToken> tokens) {
  int64_t entries = 0;
  for (const ScoredToken& token : tokens) entries += 1 + std::ssize(token.top);
  return entries;
}

int64_t count_values(const engine::Delta& delta) {
  constexpr int64_t kFloatsPerValue = 4;  // A logprob is written with its token and bytes.
  return count_entries(delta.tokens) + count_entries(delta.prompt_scores) +
         std::ssize(delta.embedding) / kFloatsPerValue;
}

int64_t count_prompt_tokens(const engine::Accepted& accepted) {
  int64_t count = 0;
  for (const engine::EncodedPrompt& prompt : accepted.prompts) count += std::ssize(prompt.tokens);
  return count;
}

}  // namespace

Generation::Generation(engine::Reply reply, std::unique_ptr<Writer> writer, Delivery delivery)
    : reply_(std::move(reply)), writer_(std::move(writer)), delivery_(delivery) {}

int64_t Generation::collect() {
  std::ranges::move(reply_.take(), std::back_inserter(updates_));
  int64_t values = prompt_values_ + (is_ending() ? held_values_ : 0);
  for (const engine::Update& update : updates_) {
    if (const auto* delta = std::get_if<engine::Delta>(&update)) {
      values += count_values(*delta);
    } else if (const auto* accepted = std::get_if<engine::Accepted>(&update)) {
      values += accepted->choices + count_prompt_tokens(*accepted);
    }
  }
  if (journal_ && journal_->past(Journal::Track::kReply)) {
    for (const engine::Delta& delta : *journal_->past(Journal::Track::kReply))
      values += count_values(delta);
  }
  return values;
}

bool Generation::is_ending() const {
  return !updates_.empty() && (std::holds_alternative<engine::Finished>(updates_.back()) ||
                               std::holds_alternative<Error>(updates_.back()));
}

std::variant<Piece, Response> Generation::render() {
  const Journal::Scope scope(journal_.get());
  const bool is_journalled = journal_ && !is_ending();
  std::string out;
  std::string entries;
  bool has_tokens = false;
  for (engine::Update& update : std::exchange(updates_, {})) {
    // A past is there only until the Accepted that it follows, which has its entry already.
    if (is_journalled && !journal_->past(Journal::Track::kReply)) {
      Journal::write(entries, Journal::Track::kReply, update);
    }
    if (auto* delta = std::get_if<engine::Delta>(&update)) {
      has_tokens = true;
      gather(std::move(*delta));
    } else if (auto* accepted = std::get_if<engine::Accepted>(&update)) {
      begin(std::move(*accepted), out);
    } else if (const auto* error = std::get_if<Error>(&update)) {
      return fail(*error, std::move(out));
    } else if (delivery_.streamed) {
      flush(out);
      writer_->close(out);
      return Piece{.bytes = std::move(out), .last = true};
    } else {
      std::ranges::sort(deltas_, {}, &engine::Delta::index);
      return writer_->whole(deltas_);
    }
  }
  flush(out);
  return Piece{.bytes = std::move(out), .entries = std::move(entries), .has_tokens = has_tokens};
}

Response Generation::wait() {
  while (true) {
    std::ranges::move(reply_.wait(std::chrono::minutes(1)), std::back_inserter(updates_));
    auto output = render();
    if (auto* response = std::get_if<Response>(&output)) return std::move(*response);
  }
}

void Generation::begin(engine::Accepted accepted, std::string& out) {
  if (delivery_.repeats_prompt) {
    prompt_values_ =
        count_prompt_tokens(accepted) * accepted.choices / std::ssize(accepted.prompts);
  }
  writer_->begin(std::move(accepted));
  stream_is_open_ = delivery_.streamed;
  if (stream_is_open_) writer_->open(out);
  if (journal_ && journal_->past(Journal::Track::kReply)) resume(out);
}

// Writes again, for nobody, what the client has been sent.
void Generation::resume(std::string& out) {
  constexpr size_t kDeltasAtOnce = 256;
  auto past = *std::exchange(journal_->past(Journal::Track::kReply), std::nullopt);
  for (engine::Delta& delta : past) {
    gather(std::move(delta));
    if (deltas_.size() < kDeltasAtOnce) continue;
    flush(out);
    out.clear();
  }
  flush(out);
  std::string().swap(out);
}

void Generation::gather(engine::Delta delta) {
  if (delivery_.streamed) return deltas_.push_back(std::move(delta));
  held_values_ += count_values(delta);
  const auto place = places_.find(delta.index);
  if (place == places_.end()) {
    if (!delta.finish) places_[delta.index] = deltas_.size();
    return deltas_.push_back(std::move(delta));
  }
  engine::Delta& choice = deltas_[place->second];
  choice.text += delta.text;
  std::ranges::move(delta.tokens, std::back_inserter(choice.tokens));
  choice.finish = delta.finish;
  choice.stop_reason = std::move(delta.stop_reason);
}

std::variant<Piece, Response> Generation::fail(const Error& error, std::string out) {
  if (!stream_is_open_) return error_response(error, delivery_.errors);
  flush(out);
  writer_->fail(out, error);
  return Piece{.bytes = std::move(out), .last = true};
}

void Generation::flush(std::string& out) {
  if (!stream_is_open_ || deltas_.empty()) return;
  writer_->add(out, deltas_);
  deltas_.clear();
}

}  // namespace relight::api
