#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/base/sampling.h"

namespace relight::engine {

struct EncodedPrompt {
  std::vector<Token> tokens;
  std::string text;  // As given or rendered; empty if it came as tokens.
};

// The request passed every check and will be served. A stream's 200 waits for this.
struct Accepted {
  std::vector<EncodedPrompt> prompts;
  int32_t choices = 0;
  int32_t token_width = 0;  // Unless 0, an embedding has this many values for each token.
  // What the engine chose, and would have to choose again: see Resumption.
  std::vector<uint64_t> seeds;
  int32_t adapter = 0;
};

enum class FinishReason : uint8_t { kStop, kLength };

// The stop string or the request's own stop token; nothing for the model's end of text.
using StopReason = std::variant<std::monostate, std::string, Token>;

// What the request's line in the log will say of its past.
struct Standing {
  Duration queued{};
  Duration first_token{};
  int32_t faults = 0;

  bool operator==(const Standing&) const = default;
};

// What one choice added since its last delta.
struct Delta {
  int32_t index = 0;
  std::string text;  // Whole characters, without anything that may yet become a stop string.
  std::vector<ScoredToken> tokens;
  std::vector<float> embedding;

  // In a choice's first delta only.
  std::vector<ScoredToken> prompt_scores;  // From the prompt's second token on.
  int32_t cached_tokens = 0;

  // In its last only.
  std::optional<FinishReason> finish;
  StopReason stop_reason;

  std::optional<Standing> standing;  // When it has changed.
};

// Every choice has finished.
struct Finished {};

// Accepted, any number of deltas, then Finished. An Error may come at any point, and is the last.
using Update = std::variant<Accepted, Delta, Finished, Error>;

class Mailbox;

// The reader's end of a request. Destroying it cancels the request. If it is not read, the request
// pauses until it is, and costs no other.
class Reply {
 public:
  explicit Reply(std::shared_ptr<Mailbox> mailbox);
  Reply(Reply&& other) noexcept = default;
  Reply& operator=(Reply&& other) noexcept;
  ~Reply();

  // `notify` is called, on any thread, when `take` comes to have something; at once if it has. It
  // must not block or use this reply, and is never called once the reply is destroyed.
  void on_update(std::function<void()> notify);

  std::vector<Update> take();
  // Empty if the time passed first.
  std::vector<Update> wait(Duration timeout);

 private:
  std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace relight::engine
