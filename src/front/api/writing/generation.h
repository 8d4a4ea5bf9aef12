#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "front/api/call.h"
#include "front/api/errors.h"
#include "front/api/journal.h"
#include "front/request/reply.h"

namespace relight::api {

// One dialect's way to write one reply.
class Writer {
 public:
  virtual ~Writer() = default;

  // Comes first, whether the reply is whole or streamed.
  virtual void begin(engine::Accepted accepted) = 0;

  // There is one delta for each choice, in order.
  virtual Response whole(std::span<const engine::Delta> choices) = 0;

  // Each appends to a stream. A dialect that never streams leaves them alone.
  virtual void open(std::string& /*out*/) {}
  virtual void add(std::string& /*out*/, std::span<const engine::Delta> /*deltas*/) {}
  virtual void close(std::string& /*out*/) {}
  virtual void fail(std::string& /*out*/, const Error& /*error*/) {}
};

struct Delivery {
  bool streamed = false;
  std::string_view stream_type = kEventStreamType;
  bool repeats_prompt = false;  // In every choice.
  ErrorStyle errors = ErrorStyle::kOpenAi;
};

// The next bytes of a stream, if there are any.
struct Piece {
  std::string bytes;
  bool last = false;
  std::string entries;  // For the journal, which must get them with these bytes or not at all.
  bool has_tokens = false;
};

// A request that the engine is working on. Destroying it cancels the work.
class Generation {
 public:
  Generation(engine::Reply reply, std::unique_ptr<Writer> writer, Delivery delivery);

  std::string_view stream_type() const { return delivery_.stream_type; }

  // Whether the request was accepted and is streamed, so that its status is 200.
  bool stream_is_open() const { return stream_is_open_; }

  // As engine::Reply::on_update: `notify` says that `collect` has something to take.
  void on_update(std::function<void()> notify) { reply_.on_update(std::move(notify)); }

  // Takes the engine's updates, and returns about how many values `render` will have to write, so
  // that the caller can choose a thread for it.
  int64_t collect();

  // A Response is the whole answer, or a refusal, and ends the generation.
  std::variant<Piece, Response> render();

  // Blocks until the answer of a request that is not streamed.
  Response wait();

 private:
  void begin(engine::Accepted accepted, std::string& out);
  bool is_ending() const;
  std::variant<Piece, Response> fail(const Error& error, std::string out);
  void resume(std::string& out);
  void gather(engine::Delta delta);
  void flush(std::string& out);

  engine::Reply reply_;
  std::unique_ptr<Writer> writer_;
  Delivery delivery_;
  std::shared_ptr<Journal> journal_ = Journal::share_current();
  std::map<int32_t, size_t> places_;  // Of a whole reply's unfinished choices, in `deltas_`.
  std::vector<engine::Update> updates_;
  std::vector<engine::Delta> deltas_;  // Not yet written.
  int64_t held_values_ = 0;            // That a whole reply will hold.
  int64_t prompt_values_ = 0;          // That repeating the prompts takes.
  bool stream_is_open_ = false;
};

}  // namespace relight::api
