#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "front/api/reading/request_fields.h"
#include "front/api/writing/generation.h"
#include "front/api/writing/json_text.h"
#include "front/api/writing/logprobs.h"
#include "front/api/writing/usage.h"

namespace relight::api {

// What completions and chat both ask of a reply, beside its text.
struct ChoiceOptions {
  StreamOptions stream;
  bool logprobs = false;
  bool prompt_logprobs = false;
  bool token_ids = false;
  bool tokens_as_ids = false;
  bool echo = false;
};

// Read it after the request's `logprobs`.
ChoiceOptions read_choice_options(const Context& context, engine::Request& request);

// The envelope that completions and chat share: a list of choices, usage, and [DONE].
class ChoicesWriter : public Writer {
 public:
  struct Kinds {
    std::string_view whole;
    std::string_view chunk;
  };

  ChoicesWriter(const Context& context, Kinds kinds, std::string id, std::string model,
                const ChoiceOptions& options);

  void begin(engine::Accepted accepted) override;
  void close(std::string& out) override;
  void fail(std::string& out, const Error& error) override;

 protected:
  const ChoiceOptions& options() const { return options_; }
  const TokenNames& names() const { return names_; }
  const engine::EncodedPrompt& prompt_of(int32_t choice) const;
  void count(const engine::Delta& delta) { usage_.count(delta); }

  Object whole_with(const Array& choices) const;
  Object chunk_with(const Object& choice) const;

  // Adds finish_reason, stop_reason and token_ids.
  void add_ending(Object& choice, const engine::Delta& delta, bool called_tools = false) const;

  virtual std::optional<int64_t> reasoning_tokens() const { return std::nullopt; }

 private:
  Object envelope(std::string_view kind, const Array& choices) const;
  Object usage() const;

  Kinds kinds_;
  std::string id_;
  std::string model_;
  int64_t created_;
  ChoiceOptions options_;
  TokenNames names_;
  bool reports_cached_;
  std::vector<engine::EncodedPrompt> prompts_;
  Usage usage_;
};

}  // namespace relight::api
