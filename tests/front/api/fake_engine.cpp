#include "tests/front/api/fake_engine.h"

#include <algorithm>

#include "common/base/overloaded.h"
#include "tests/support/temp_folder.h"

namespace relight::api {
namespace {

using Lock = std::lock_guard<std::recursive_mutex>;

// GPT-2's spelling: a printable byte is that character, and the others are U+0100 onwards.
text::Tokenizer make_byte_tokenizer() {
  json::object vocabulary;
  int next_stand_in = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const int code = printable ? byte : next_stand_in++;
    vocabulary[parse_json(fmt::format(R"("\u{:04x}")", code))->as_string()] = byte;
  }
  const TempFolder folder;
  folder.write("vocab.json", to_json(vocabulary));
  folder.write("merges.txt", "#version: 0.2\n");
  folder.write("tokenizer_config.json", R"({"tokenizer_class":"GPT2Tokenizer"})");
  Result<text::Tokenizer> tokenizer = text::Tokenizer::load(folder.path());
  if (!tokenizer) throw std::runtime_error(tokenizer.error().message);
  return *tokenizer;
}

std::vector<Token> to_tokens(std::string_view text) {
  std::vector<Token> tokens;
  for (const char byte : text) tokens.push_back(static_cast<uint8_t>(byte));
  return tokens;
}

std::vector<ScoredToken> score(std::span<const Token> tokens, std::optional<int64_t> top) {
  std::vector<ScoredToken> scores;
  for (const Token token : tokens) {
    ScoredToken& scored = scores.emplace_back(ScoredToken{token, -0.5F, 7});
    for (int i = 0; i < std::min<int64_t>(top.value_or(0), 20); ++i) {
      scored.top.push_back({'a' + i, -0.25F});
    }
  }
  return scores;
}

}  // namespace

FakeEngine::FakeEngine()
    : model_{.names = {"org/model", "alias"},
             .root = "/models/tiny",
             .device = "cpu",
             .max_model_len = 128,
             .vocabulary = 256,
             .generates = true,
             .chat_template = "{{ messages }}"} {}

void FakeEngine::set_script(Script script) {
  const Lock lock(mutex_);
  script_ = std::move(script);
}

void FakeEngine::set_parsers(const text::ParserNames& names) {
  const Lock lock(mutex_);
  model_.reply_format = *text::choose_reply_format(names, {}, tokenizer(), "");
}

void FakeEngine::set_health(engine::Health health) {
  const Lock lock(mutex_);
  health_ = std::move(health);
}

void FakeEngine::stop(const Result<void>& result) {
  const Lock lock(mutex_);
  if (outcome_) return;
  outcome_ = result;
  if (stopped_) stopped_(result);
}

int FakeEngine::submitted() const {
  const Lock lock(mutex_);
  return submitted_;
}

engine::Request FakeEngine::last_request() const {
  const Lock lock(mutex_);
  return last_request_;
}

std::shared_ptr<engine::Mailbox> FakeEngine::last_mailbox() const {
  const Lock lock(mutex_);
  return last_mailbox_;
}

engine::Reply FakeEngine::submit(engine::Request request) {
  const Lock lock(mutex_);
  ++submitted_;
  request.account.reset();  // Or its line would never be logged.
  last_request_ = std::move(request);
  last_mailbox_ = std::make_shared<engine::Mailbox>();
  play(last_request_, *last_mailbox_);
  return engine::Reply(last_mailbox_);
}

void FakeEngine::play(const engine::Request& request, engine::Mailbox& mailbox) {
  if (script_.refusal && script_.refuses(submitted_)) return mailbox.put(*script_.refusal);
  const int64_t n = request.sampling.n;
  if (n < 1 || n > 16) return mailbox.put(invalid_request("n", "n is out of range."));
  engine::Accepted accepted{.choices = static_cast<int32_t>(n * request.prompts.size())};
  for (const engine::Prompt& prompt : request.prompts) {
    accepted.prompts.push_back(*encode(prompt, request.tokenizing));
    if (accepted.prompts.back().tokens.empty()) return mailbox.put(invalid_request("", "Empty."));
  }
  mailbox.put(accepted);
  if (script_.stalls) return;

  const std::string_view text = script_.text;
  const size_t step = request.streamed ? script_.bytes_per_delta : text.size() + 1;
  for (size_t start = 0; start == 0 || start < text.size(); start += step) {
    const bool last = start + step >= text.size();
    if (last && script_.failure) return mailbox.put(*script_.failure);
    for (int32_t index = accepted.choices - 1; index >= 0; --index) {
      engine::Delta delta{.index = index, .text = std::string(text.substr(start, step))};
      delta.tokens = score(to_tokens(delta.text), request.sampling.logprobs);
      if (request.task == engine::Task::kEmbed) delta.embedding = {1.0F * index, -0.5F};
      if (start == 0) delta.cached_tokens = script_.cached_tokens;
      if (start == 0 && request.sampling.prompt_logprobs) {
        delta.prompt_scores = score(std::span(accepted.prompts[index / n].tokens).subspan(1),
                                    request.sampling.prompt_logprobs);
      }
      if (last) delta.finish = script_.finish;
      if (last) delta.stop_reason = script_.stop_reason;
      mailbox.put(std::move(delta));
    }
  }
  mailbox.put(engine::Finished{});
}

Result<engine::EncodedPrompt> FakeEngine::encode(const engine::Prompt& prompt,
                                                 const engine::Tokenizing& /*tokenizing*/) {
  const Lock lock(mutex_);
  using engine::EncodedPrompt;
  const auto of_text = [](const std::string& text) { return EncodedPrompt{to_tokens(text), text}; };
  return std::visit(
      Overloaded{of_text, [](const std::vector<Token>& tokens) { return EncodedPrompt{tokens}; },
                 [&](const text::Chat&) { return of_text(script_.chat_prompt); }},
      prompt);
}

Result<void> FakeEngine::load_adapter(const engine::AdapterInfo& adapter, bool /*replace*/) {
  const Lock lock(mutex_);
  model_.adapters = {adapter};
  return {};
}

Result<void> FakeEngine::unload_adapter(const std::string& name) {
  const Lock lock(mutex_);
  if (std::erase_if(model_.adapters, [&](const auto& loaded) { return loaded.name == name; }) > 0) {
    return {};
  }
  return make_error(ErrorKind::kNotFound, "No such adapter.");
}

void FakeEngine::drain() { set_health({.state = engine::State::kDraining, .healthy = true}); }

void FakeEngine::on_stopped(std::function<void(const Result<void>&)> stopped) {
  const Lock lock(mutex_);
  stopped_ = std::move(stopped);
  if (outcome_) stopped_(*outcome_);
}

engine::ModelInfo FakeEngine::model() const {
  const Lock lock(mutex_);
  return model_;
}

const text::Tokenizer& FakeEngine::tokenizer() const {
  static const text::Tokenizer tokenizer = make_byte_tokenizer();
  return tokenizer;
}

engine::Health FakeEngine::health() const {
  const Lock lock(mutex_);
  return health_;
}

engine::Status FakeEngine::status() const {
  return {.health = health(), .open_requests = 3, .workers = {{.state = health().state}}};
}

}  // namespace relight::api
