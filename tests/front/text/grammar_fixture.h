#pragma once

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "front/text/grammar.h"
#include "tests/front/text/fixtures.h"

namespace relight::text {

using Kind = Constraint::Kind;
using Texts = std::vector<std::string>;

inline constexpr Token kEnd = 0;
inline constexpr int32_t kVocabulary = 384;  // Padded, as a model's is.

inline bool allows(const TokenMask& mask, Token token) {
  return (mask.at(token / 32) >> token % 32 & 1) != 0;
}

class Grammar : public testing::Test {
 protected:
  static Constraint of(Kind kind, std::string source) {
    return {.kind = kind, .source = std::move(source), .param = "field"};
  }

  bool matches(const Constraint& constraint, const std::string& text) const {
    Matcher matcher = must(compiler.compile(constraint));
    for (const Token token : must(tokenizer.encode(text, false))) {
      if (!allows(must(matcher.mask()), token)) return false;
      must(matcher.consume(token));
    }
    return allows(must(matcher.mask()), kEnd);
  }

  void check(const Constraint& constraint, const Texts& good, const Texts& bad) const {
    SCOPED_TRACE(constraint.source);
    for (const std::string& text : good) EXPECT_TRUE(matches(constraint, text)) << text;
    for (const std::string& text : bad) EXPECT_FALSE(matches(constraint, text)) << text;
  }

  void check_refused(const Constraint& constraint, std::string_view reason) const {
    const Result<Matcher> matcher = compiler.compile(constraint);
    ASSERT_TRUE(fails_with(matcher, reason)) << constraint.source.substr(0, 200);
    EXPECT_EQ(matcher.error().kind, ErrorKind::kInvalidRequest);
    EXPECT_EQ(matcher.error().param, "field");
    EXPECT_LT(matcher.error().message.size(), 500);
  }

  // What a model that picks at random would write.
  std::string wander(const Constraint& constraint, std::mt19937& random) const {
    Matcher matcher = must(compiler.compile(constraint));
    std::vector<Token> tokens;
    while (true) {
      const TokenMask mask = must(matcher.mask());
      std::vector<Token> allowed;
      for (Token token = 0; token < kVocabulary; ++token) {
        if (allows(mask, token)) allowed.push_back(token);
      }
      const Token token = allowed.at(random() % allowed.size());
      if (token == kEnd) return tokenizer.decode(tokens, false);
      must(matcher.consume(token));
      tokens.push_back(token);
    }
  }

  const Tokenizer tokenizer = fixture_tokenizer();
  const GrammarCompiler compiler{tokenizer, kVocabulary, {kEnd}};
};

}  // namespace relight::text
