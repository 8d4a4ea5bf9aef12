#include "front/text/tokenizer.h"

#include <random>

#include "common/base/files/file.h"
#include "front/text/detokenizer.h"
#include "tests/front/text/fixtures.h"
#include "tests/support/temp_folder.h"

namespace relight::text {
namespace {

namespace fs = std::filesystem;

std::vector<Token> tokens_in(const json::value& list) {
  std::vector<Token> tokens;
  for (const json::value& token : list.as_array()) tokens.push_back(token.as_int64());
  return tokens;
}

std::optional<Token> optional_token(const json::value& value) {
  return value.is_null() ? std::nullopt : std::optional<Token>(value.as_int64());
}

std::string repeated(std::string_view text, int count) {
  std::string out;
  for (int i = 0; i < count; ++i) out += text;
  return out;
}

TEST(Tokenizer, MatchesTransformers) {
  int folders = 0;
  for (const fs::path& folder : fs::directory_iterator(kFixtures / "tokenizers")) {
    SCOPED_TRACE(folder);
    ++folders;
    const Tokenizer tokenizer = must(Tokenizer::load(Folder(folder)));
    const json::object expected = must(read_json_object(folder / "expected.json"));
    EXPECT_EQ(tokenizer.size(), expected.at("size").as_int64());
    EXPECT_EQ(tokenizer.bos(), optional_token(expected.at("bos")));
    EXPECT_EQ(tokenizer.eos(), optional_token(expected.at("eos")));
    for (const json::value& item : expected.at("cases").as_array()) {
      const std::string_view text = item.at("text").as_string();
      const std::vector<Token> tokens = tokens_in(item.at("tokens"));
      EXPECT_EQ(must(tokenizer.encode(text, true)), tokens) << text;
      EXPECT_EQ(must(tokenizer.encode(text, false)), tokens_in(item.at("bare"))) << text;
      EXPECT_EQ(tokenizer.decode(tokens, false), std::string(item.at("decoded").as_string()));
      EXPECT_EQ(tokenizer.decode(tokens, true), std::string(item.at("skipped").as_string()));
    }
  }
  EXPECT_GE(folders, 6);
}

TEST(Tokenizer, BertsShortCutForAsciiWordsChangesNoToken) {
  const Tokenizer tokenizer = fixture_tokenizer("bert_plain");
  const std::vector<std::string> parts = {
      "The", "fox",   "es", "QUICK", "1",    "'",    ",.",
      "##",  "[SEP]", "[",  "é",     "東京", "\x01", std::string(60, 'a')};
  std::mt19937 random(3);
  for (int round = 0; round < 200; ++round) {
    // With only no-break spaces the text is one word that is not ASCII, and takes the long way.
    std::string spaced;
    std::string unbroken = "\u00a0";
    for (int i = 0; i < 12; ++i) {
      const std::string& part = parts[random() % parts.size()];
      const size_t gap = random() % 6;
      spaced += part + (gap < 3 ? std::string(1, " \n\t"[gap]) : "");
      unbroken += part + (gap < 3 ? "\u00a0" : "");
    }
    EXPECT_EQ(must(tokenizer.encode(spaced, true)), must(tokenizer.encode(unbroken, true)))
        << spaced;
  }
}

TEST(Tokenizer, APairIsFramedAsBertReadsIt) {
  const Tokenizer tokenizer = fixture_tokenizer("bert_plain");
  const PairFrame frame = tokenizer.pair_frame();
  EXPECT_EQ(frame.before, std::vector{*tokenizer.find("[CLS]")});
  EXPECT_EQ(frame.between, std::vector{*tokenizer.find("[SEP]")});
  EXPECT_EQ(frame.after, frame.between);
  EXPECT_TRUE(frame.has_types);
}

TEST(Tokenizer, ALongTextIsEncodedAsItsShortPartsAre) {
  // Each part ends with a special token, which no tokenizer looks across.
  for (const char* name : {"byte_level", "phi3"}) {
    const Tokenizer tokenizer = fixture_tokenizer(name);
    std::mt19937 random(7);
    const std::vector<std::string> runs = {"the fox ", " ", "東京🚀", "1", "\n\n  ", "it's"};
    std::string text;
    std::vector<Token> expected;
    while (text.size() < 400'000) {
      std::string part;
      while (part.size() < 30'000) part += repeated(runs[random() % runs.size()], random() % 200);
      part += "</s>";
      text += part;
      for (const Token token : must(tokenizer.encode(part, false))) expected.push_back(token);
    }
    EXPECT_TRUE(must(tokenizer.encode(text, false)) == expected) << name;
  }
}

TEST(Tokenizer, ALongRunOfOneCharacterRoundTrips) {
  for (const char* name : {"byte_level", "llama2", "qwen2_plain"}) {
    const Tokenizer tokenizer = fixture_tokenizer(name);
    const std::string text = "a" + std::string(150'000, ' ');
    const std::vector<Token> tokens = must(tokenizer.encode(text, false));
    EXPECT_TRUE(tokenizer.decode(tokens, false) == text) << name;
    EXPECT_GE(tokens.size() * tokenizer.longest_token_bytes(), text.size());
  }
}

TEST(Tokenizer, DescribesSingleTokens) {
  const Tokenizer bytes = fixture_tokenizer();
  const Token the = bytes.find("Ġthe").value();
  EXPECT_EQ(bytes.token_string(the), "Ġthe");
  EXPECT_EQ(bytes.token_text(the), " the");
  const Token lead = must(bytes.encode("東", false)).front();
  EXPECT_EQ(bytes.token_bytes(lead), "\xe6");
  EXPECT_EQ(bytes.token_text(lead), "\ufffd");
  EXPECT_TRUE(bytes.is_special(bytes.eos().value()));
  const Token call = bytes.find("<tool_call>").value();
  EXPECT_TRUE(bytes.is_added(call) && !bytes.is_special(call));
  EXPECT_EQ(bytes.config().at("bos_token"), "<s>");

  const Tokenizer pieces = fixture_tokenizer("llama2");
  EXPECT_EQ(pieces.token_text(pieces.find("▁the").value()), " the");
  EXPECT_EQ(pieces.token_bytes(pieces.find("<0xE6>").value()), "\xe6");
}

TEST(Tokenizer, UnknownTokensDecodeToNothing) {
  const Tokenizer tokenizer = fixture_tokenizer();
  for (const Token token : {tokenizer.size(), kNoToken, Token{1} << 30}) {
    EXPECT_EQ(tokenizer.token_string(token) + tokenizer.token_bytes(token), "");
    EXPECT_EQ(tokenizer.decode({&token, 1}, false), "");
  }
}

TEST(Tokenizer, LowercasesIfAsked) {
  const Tokenizer lower = must(Tokenizer::load(kFixtures / "tokenizers/phi3", true));
  EXPECT_EQ(must(lower.encode("The CAFÉ", true)),
            must(fixture_tokenizer("phi3").encode("the café", true)));
}

TEST(Tokenizer, RefusesBadUtf8) {
  EXPECT_TRUE(fails_with(fixture_tokenizer().encode("a\xff", true), "not valid UTF-8"));
}

TEST(Tokenizer, FilesSavedOnWindowsReadLikeCleanOnes) {
  for (const char* name : {"llama2", "gpt2_plain", "bert_plain"}) {
    const TempFolder folder;
    for (const fs::path& file : fs::directory_iterator(kFixtures / "tokenizers" / name)) {
      std::string saved = "\xef\xbb\xbf";
      for (const char c : must(read_file(file))) saved += c == '\n' ? "\r\n" : std::string(1, c);
      folder.write(file.filename(), saved);
    }
    EXPECT_EQ(must(must(Tokenizer::load(folder.path())).encode("Hello, the fox", true)),
              must(fixture_tokenizer(name).encode("Hello, the fox", true)));
  }
}

TEST(Tokenizer, AMissingOrDamagedFileIsNamed) {
  const TempFolder folder;
  EXPECT_TRUE(fails_with(Tokenizer::load(folder.path()), "has no tokenizer.json"));
  const std::string whole = must(read_file(kFixtures / "tokenizers/byte_level/tokenizer.json"));
  for (const std::string& damaged : {whole.substr(0, 2000), std::string(R"({"model": 3})")}) {
    const fs::path file = folder.write("tokenizer.json", damaged);
    EXPECT_TRUE(fails_with(Tokenizer::load(folder.path()), "Cannot load " + file.string()));
  }
}

TEST(Detokenizer, CarriesOnFromAnyPointOfAText) {
  const std::string text = "the fox  naïve 東京 🚀 over\n";
  for (const char* name : {"byte_level", "llama2"}) {
    const Tokenizer tokenizer = fixture_tokenizer(name);
    const std::vector<Token> tokens = must(tokenizer.encode(text, true));
    for (size_t cut = 0; cut <= tokens.size(); ++cut) {
      const std::span<const Token> prompt(tokens.data(), cut);
      std::string joined = tokenizer.decode(prompt, true);
      if (joined.ends_with("\ufffd")) joined.resize(joined.size() - 3);
      Detokenizer detokenizer(tokenizer, prompt, {});
      for (size_t i = cut; i < tokens.size(); ++i) joined += detokenizer.push(tokens[i]);
      EXPECT_EQ(joined + detokenizer.flush(), text) << name << " cut at " << cut;
    }
  }
}

TEST(Detokenizer, ABrokenCharacterBecomesOneReplacement) {
  const Tokenizer tokenizer = fixture_tokenizer("llama2");
  const auto token = [&](const char* string) { return tokenizer.find(string).value(); };
  Detokenizer detokenizer(tokenizer, {}, {});
  EXPECT_EQ(detokenizer.push(token("<0xE6>")), "");
  EXPECT_EQ(detokenizer.push(token("▁the")), "\ufffd the");
  EXPECT_EQ(detokenizer.push(token("<0xF0>")), "");
  EXPECT_EQ(detokenizer.push(token("<0x9F>")), "");
  EXPECT_EQ(detokenizer.flush(), "\ufffd");
  EXPECT_EQ(detokenizer.flush(), "");
}

TEST(Detokenizer, SpacesBetweenSpecialTokensCanBeDropped) {
  const Tokenizer tokenizer = fixture_tokenizer("bert_plain");
  const Token separator = tokenizer.find("[SEP]").value();
  for (const bool spaces : {true, false}) {
    Detokenizer detokenizer(
        tokenizer, {}, {.skip_special_tokens = false, .spaces_between_special_tokens = spaces});
    EXPECT_EQ(detokenizer.push(separator), "[SEP]");
    EXPECT_EQ(detokenizer.push(separator), spaces ? " [SEP]" : "[SEP]");
  }
}

}  // namespace
}  // namespace relight::text
