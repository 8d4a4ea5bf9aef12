#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/json.h"
#include "common/base/result.h"
#include "common/base/sampling.h"

namespace relight::text {

namespace bridge {
struct Tokenizer;
}

// The special tokens around a pair of texts.
struct PairFrame {
  std::vector<Token> before;
  std::vector<Token> between;
  std::vector<Token> after;
  bool has_types = false;  // From the second text on, tokens are of a second type.
};

// A model's tokenizer, as transformers would load it. Every member may be called from any thread,
// and copies share one vocabulary. A token that it does not know, such as one of the rows that pad
// a model's embedding, has no string and decodes to nothing.
class Tokenizer {
 public:
  // From tokenizer.json; failing that, Mistral's own, vocab.json and merges.txt, vocab.txt, or
  // Kimi's tiktoken.model. `lowercase` is sentence-transformers' do_lower_case: text is lowercased
  // before anything else.
  static Result<Tokenizer> load(const Folder& folder, bool lowercase = false);

  // Special tokens spelled in `text` are recognised, except by Mistral's own. `add_special_tokens`
  // adds those that the model expects around a text, such as BOS. It fails, as an invalid request,
  // on bad UTF-8.
  Result<std::vector<Token>> encode(std::string_view text, bool add_special_tokens) const;
  PairFrame pair_frame() const;
  // Always valid UTF-8.
  std::string decode(std::span<const Token> tokens, bool skip_special_tokens) const;

  // As the vocabulary spells it: "Ġthe".
  std::string token_string(Token token) const;
  // What it adds in the middle of a text: " the". The bytes may be part of a character, which
  // `token_text` gives as U+FFFD.
  std::string token_bytes(Token token) const;
  std::string token_text(Token token) const;
  std::optional<Token> find(std::string_view token_string) const;

  bool is_added(Token token) const;
  bool is_special(Token token) const;  // Whether `skip_special_tokens` drops it.

  int32_t size() const;  // One more than the highest token.
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;

  // A bound on the bytes that one token covers: a text of N bytes makes at least N / this many
  // tokens, unless the tokenizer drops text, as BERT's drops whitespace.
  int32_t longest_token_bytes() const;

  // tokenizer_config.json without its chat template, and with each special token as a string
  // ("bos_token": "<s>"). It always has "tokenizer_class". This is the body of /tokenizer_info.
  const json::object& config() const;

  const bridge::Tokenizer& handle() const;

 private:
  struct State;
  explicit Tokenizer(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace relight::text
