#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "front/engine/engine.h"
#include "front/request/mailbox.h"

namespace relight::api {

// What every choice says.
struct Script {
  std::string text = "Hello";
  size_t bytes_per_delta = 2;
  engine::FinishReason finish = engine::FinishReason::kStop;
  engine::StopReason stop_reason;
  std::string chat_prompt = "chat";  // What any chat renders to.
  int32_t cached_tokens = 0;

  std::optional<Error> refusal;                                 // Instead of Accepted.
  std::function<bool(int)> refuses = [](int) { return true; };  // Which requests, counted from 1.
  std::optional<Error> failure;                                 // Instead of the last delta.
  bool stalls = false;  // After Accepted, the test fills the mailbox.
};

// An engine with no model, whose tokens are bytes. A token's logprob is -0.5, and the likeliest
// tokens are "a", "b" and so on.
class FakeEngine final : public engine::Engine {
 public:
  FakeEngine();

  void set_script(Script script);
  void set_parsers(const text::ParserNames& names);
  // Before it is used.
  void set_budget(const options::Settings& settings) {
    budget_ = std::make_shared<engine::Budget>(settings);
  }
  void set_health(engine::Health health);
  void stop(const Result<void>& result = {});

  int submitted() const;
  engine::Request last_request() const;
  std::shared_ptr<engine::Mailbox> last_mailbox() const;

  Result<bool> wait_until_ready(Duration /*timeout*/) override { return true; }
  engine::Reply submit(engine::Request request) override;
  Result<engine::EncodedPrompt> encode(const engine::Prompt& prompt,
                                       const engine::Tokenizing& tokenizing) override;
  Result<void> load_adapter(const engine::AdapterInfo& adapter, bool replace) override;
  Result<void> unload_adapter(const std::string& name) override;
  void drain() override;
  void on_stopped(std::function<void(const Result<void>&)> stopped) override;
  engine::ModelInfo model() const override;
  const text::Tokenizer& tokenizer() const override;
  engine::Budget& budget() const override { return *budget_; }
  engine::Health health() const override;
  engine::Status status() const override;
  std::string metrics() const override { return "up 1\n"; }

 private:
  void play(const engine::Request& request, engine::Mailbox& mailbox);

  mutable std::recursive_mutex mutex_;
  std::shared_ptr<engine::Budget> budget_ = std::make_shared<engine::Budget>(options::Settings());
  Script script_;
  engine::Health health_{.state = engine::State::kServing, .healthy = true, .ready = true};
  engine::ModelInfo model_;
  int submitted_ = 0;
  engine::Request last_request_;
  std::shared_ptr<engine::Mailbox> last_mailbox_;
  std::function<void(const Result<void>&)> stopped_;
  std::optional<Result<void>> outcome_;
};

}  // namespace relight::api
