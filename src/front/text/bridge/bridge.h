#pragma once

// The exports of the Rust library in this folder. None throws or unwinds. One that takes `error`
// fails by returning false or null, having written the reason there as a clause.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "common/base/sampling.h"

namespace relight::text::bridge {

struct Tokenizer;
struct Template;
struct Vocabulary;
struct Matcher;

template <typename T>
struct Slice {
  const T* data;
  size_t size;
};
using Text = Slice<char>;

inline Text text(std::string_view view) { return {view.data(), view.size()}; }

template <typename T>
struct Sink {
  void* target;
  void (*append)(void* target, const T* items, size_t count);
};

// Appends to a string or a vector.
template <typename Container, typename T = typename Container::value_type>
Sink<T> into(Container& container) {
  return {&container, [](void* target, const T* items, size_t count) {
            auto& out = *static_cast<Container*>(target);
            out.insert(out.end(), items, items + count);
          }};
}

struct Extent {
  int32_t size;
  int32_t longest_token_bytes;
};

enum class TokenKind : uint8_t { kUnknown, kPlain, kAdded, kSpecial };

// What a pattern is matched against: the whole of some text, or anywhere in a string's value, which
// is written with JSON's escapes or with none.
enum class Subject : uint8_t { kText, kJsonString, kBareString };

extern "C" {

// `json` is tokenizer.json, and `changes` what the model's other files add: see tokenizer.rs.
Tokenizer* relight_tokenizer_new(Text json, Text changes, Sink<char> error);
void relight_tokenizer_free(Tokenizer* tokenizer);
Extent relight_tokenizer_extent(const Tokenizer* tokenizer);
bool relight_tokenizer_encode(const Tokenizer* tokenizer, Text text, bool add_special_tokens,
                              Sink<Token> out, Sink<char> error);
// The special tokens around two texts, with kNoToken for each text, and the type of each.
void relight_tokenizer_frame_pair(const Tokenizer* tokenizer, Sink<Token> tokens,
                                  Sink<int32_t> types);
bool relight_token_find(const Tokenizer* tokenizer, Text token_string, Token* token);
TokenKind relight_token_kind(const Tokenizer* tokenizer, Token token);
void relight_token_string(const Tokenizer* tokenizer, Token token, Sink<char> out);
void relight_token_bytes(const Tokenizer* tokenizer, Token token, bool first, Sink<char> out);

Template* relight_template_new(Text source, Sink<char> error);
void relight_template_free(Template* compiled);
// `variables` is a JSON object.
bool relight_template_render(const Template* compiled, Text variables, uint64_t max_steps,
                             size_t max_bytes, Sink<char> out, Sink<char> error);

Vocabulary* relight_vocabulary_new(const Tokenizer* tokenizer, int32_t size,
                                   Slice<Token> end_of_text, Sink<char> error);
void relight_vocabulary_free(Vocabulary* vocabulary);
// What goes between Lark's slashes. \d, \w and \s become their ASCII classes.
void relight_regex_for_lark(Text pattern, Sink<char> out);
// An expression for a terminal of Lark. That for a string matches what is between its quotes.
bool relight_pattern_to_terminal(Text pattern, Subject subject, Sink<char> out, Sink<char> error);
// Whether any text matches such an expression, whose matches must begin with a quote.
bool relight_terminal_can_match(Text terminal, bool* can, Sink<char> error);
Matcher* relight_matcher_new(const Vocabulary* vocabulary, Text lark, Sink<char> error);
Matcher* relight_matcher_clone(const Matcher* matcher);
void relight_matcher_free(Matcher* matcher);
bool relight_matcher_mask(Matcher* matcher, Sink<uint32_t> out, Sink<char> error);
bool relight_matcher_consume(Matcher* matcher, Token token, Sink<char> error);

}  // extern "C"

struct Free {
  void operator()(Tokenizer* handle) const { relight_tokenizer_free(handle); }
  void operator()(Template* handle) const { relight_template_free(handle); }
  void operator()(Vocabulary* handle) const { relight_vocabulary_free(handle); }
};

template <typename T>
using Handle = std::unique_ptr<T, Free>;

}  // namespace relight::text::bridge
