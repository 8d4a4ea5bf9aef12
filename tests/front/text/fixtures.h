#pragma once

#include <filesystem>
#include <string>

#include "front/text/tokenizer.h"
#include "tests/support/results.h"

namespace relight::text {

inline const std::filesystem::path kFixtures = "tests/front/text/fixtures";

inline Tokenizer fixture_tokenizer(const std::string& name = "byte_level") {
  return must(Tokenizer::load(kFixtures / "tokenizers" / name));
}

}  // namespace relight::text
