// Any constraint is refused, or gives masks that allow some token. Run from the project root.

#include <algorithm>
#include <bit>

#include "common/base/check.h"
#include "common/base/utf8.h"
#include "front/text/grammar.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace relight;
  using namespace relight::text;
  static const Tokenizer tokenizer =
      *Tokenizer::load(Folder("tests/front/text/fixtures/tokenizers/byte_level"));
  static const GrammarCompiler compiler(tokenizer, tokenizer.size(), {0});
  if (size == 0) return 0;
  const std::string source = to_valid_utf8({reinterpret_cast<const char*>(data) + 1, size - 1});
  Result<Matcher> matcher = compiler.compile(
      {.kind = static_cast<Constraint::Kind>(data[0] % 5), .source = source, .choices = {source}});
  for (int step = 0; matcher && step < 16; ++step) {
    const Result<TokenMask> mask = matcher->mask();
    if (!mask) break;
    const auto word = std::ranges::max_element(*mask);
    RELIGHT_CHECK(*word != 0);
    const Token token = 32 * (word - mask->begin()) + std::countr_zero(*word);
    if (token == 0 || !matcher->consume(token)) break;
  }
  return 0;
}
