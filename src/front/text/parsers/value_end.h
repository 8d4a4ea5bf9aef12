#pragma once

// Tagged values have no escapes, so a value may hold the very markers that end it, and models
// sometimes leave a marker out. What follows each marker tells which is which.

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "front/text/parsers/reader.h"

namespace relight::text {

struct ValueEnd {
  Doubt doubt = Doubt::kNoEnd;
  size_t end = 0;   // Of the value.
  size_t rest = 0;  // Where what follows its closing marker begins.
};

// The call that a value belongs to.
struct TaggedCall {
  ReadingContext& context;
  const TaggedArguments& notation;
  const Tool* tool = nullptr;
  std::set<std::string, std::less<>> keys;  // So far.
};

class ValueEndFinder {
 public:
  explicit ValueEndFinder(const TaggedCall& call) : call_(call) {}

  // `text` is all that has come since the value began, and grows from call to call. This gives the
  // first end that is sure enough; or, once the reply is complete, the surest that there is.
  std::optional<ValueEnd> find(std::string_view text, bool is_complete);

  // How much of the text is known to be part of the value.
  size_t settled() const { return best_.doubt == Doubt::kNoEnd ? at_ : best_.end; }

 private:
  // These look at `rest_`, and move it past what they find.
  bool skip(std::string_view word);
  void skip_blanks();
  std::optional<std::string_view> skip_key();
  Doubt skip_end_of_call();

  ValueEnd judge(std::string_view text);
  Doubt judge_closing_marker(bool is_in_place);
  bool is_expected(std::string_view key) const;

  const TaggedCall& call_;
  size_t at_ = 0;     // Markers before this have been judged.
  size_t depth_ = 0;  // Of the parameters that the value itself seems to hold.
  ValueEnd best_;
  std::string_view rest_;
  bool ran_out_ = false;  // More text could change the judgement.
};

}  // namespace relight::text
