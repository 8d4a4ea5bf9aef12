#include "front/text/parsers/literals.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"
#include "front/text/parsers/reader.h"

namespace relight::text {
namespace {

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

bool take_one_of(std::string_view& text, std::string_view characters) {
  if (text.empty() || characters.find(text[0]) == characters.npos) return false;
  text.remove_prefix(1);
  return true;
}

// Mends what Python allows and JSON does not: +1, .5, 5., 007 and 0xFF.
std::optional<std::string> number_as_json(std::string_view text) {
  std::string number = text.starts_with('-') ? "-" : "";
  take_one_of(text, "+-");
  if (text.starts_with("0x")) {
    const auto value = parse_whole<uint64_t>(text.substr(2), 16);
    return value ? std::optional(number + std::to_string(*value)) : std::nullopt;
  }
  const std::string_view whole = take_digits(text);
  const bool has_point = take_one_of(text, ".");
  const std::string_view fraction = take_digits(text);
  if (whole.empty() && fraction.empty()) return std::nullopt;
  const size_t first = whole.find_first_not_of('0');
  number += first == whole.npos ? "0" : whole.substr(first);
  if (has_point) number.append(".").append(fraction.empty() ? "0" : fraction);
  const std::string_view exponent = text;
  if (take_one_of(text, "eE")) {
    take_one_of(text, "+-");
    if (take_digits(text).empty()) return std::nullopt;
  }
  return text.empty() ? std::optional(number.append(exponent)) : std::nullopt;
}

// The inside of one string, as the inside of JSON's.
class StringBody {
 public:
  StringBody(std::string quote, bool has_escapes)
      : quote_(std::move(quote)), has_escapes_(has_escapes) {}

  // Templates write quotes inside strings unescaped, so one ends the string only before one of
  // `delimiters`. That byte is left.
  Step take(char c, std::string_view delimiters, std::string& out) {
    if (!escape_.empty() && take_escape(c, out)) return Step::kMore;
    if (held_.empty() && has_escapes_ && c == '\\') {
      escape_ = c;
      return Step::kMore;
    }
    if (is_closed() && delimiters.find(c) != delimiters.npos) return Step::kOutside;
    const bool holds = is_closed() ? is_blank(c) : c == quote_[held_.size()];
    held_ += c;
    if (holds) return Step::kMore;
    const std::string text = std::exchange(held_, {});
    append_escaped(out, text.substr(0, 1));
    for (const char again : text.substr(1)) {
      if (take(again, delimiters, out) != Step::kMore) return Step::kOutside;
    }
    return Step::kMore;
  }

  bool is_closed() const { return held_.size() >= quote_.size(); }

 private:
  // Whether `c` belongs to the escape.
  bool take_escape(char c, std::string& out) {
    constexpr std::string_view kLetters = "abtnvfr\\'\"";
    constexpr std::string_view kMeanings = "\a\b\t\n\v\f\r\\'\"";
    if (const size_t at = kLetters.find(c); escape_.size() == 1 && at != kLetters.npos) {
      append_escaped(out, kMeanings.substr(at, 1));
    } else if (escape_.size() > 1 || c != '\n') {
      return take_code(c, out);
    }
    escape_.clear();
    return true;
  }

  bool take_code(char c, std::string& out) {
    const char letter = escape_.size() > 1 ? escape_[1] : c;
    const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    const bool is_octal = digits == 0;
    const bool belongs = (!is_octal && escape_.size() == 1) ||
                         parse_whole<uint32_t>({&c, 1}, is_octal ? 8 : 16).has_value();
    if (belongs) escape_ += c;
    if (belongs && escape_.size() < (is_octal ? 4 : 2 + digits)) return true;

    const std::string escape = std::exchange(escape_, {});
    const auto code = is_octal ? parse_whole<uint32_t>(escape.substr(1), 8)
                               : parse_whole<uint32_t>(escape.substr(2), 16);
    if (!code || *code > 0x10FFFF || (!belongs && !is_octal)) {
      append_escaped(out, escape);
    } else if (*code < 0x10000) {
      out += fmt::format("\\u{:04x}", *code);
    } else {
      out += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (*code >> 10), 0xDC00 + (*code & 0x3FF));
    }
    return belongs;
  }

  std::string quote_;
  bool has_escapes_;
  std::string held_;  // What may be the closing quote, and the blanks after it.
  std::string escape_;
};

// One container, from its opening bracket.
class LiteralReader final : public Reader {
 public:
  // Without `notation`, the container is not a call's arguments, and may be any of Python's.
  explicit LiteralReader(const LiteralArguments* notation) : notation_(notation) {}

  Step take(char c, CallSink& sink) override {
    const Step step = advance(c);
    if (step == Step::kOutside) {
      sink.unread(token_);
      for (; !levels_.empty(); levels_.pop_back()) out_ += levels_.back().is_object ? '}' : ']';
    }
    sink.add_arguments(out_);
    out_.clear();
    return step;
  }

  Step cut(CallSink& sink) override {
    if (at_ == At::kString && !is_key_ && string_->is_closed()) sink.add_arguments("\"");
    return Step::kLast;
  }

 private:
  enum class At : uint8_t { kItem, kWord, kQuote, kString, kAfterItem };
  struct Level {
    char closer = 0;
    bool is_object = false;
    bool has_item = false;
  };

  std::string_view marked_quote() const { return notation_ ? notation_->quote : ""; }
  char assign() const { return notation_ && levels_.size() == 1 ? notation_->assign[0] : ':'; }

  Step advance(char c) {
    switch (at_) {
      case At::kItem:
        return is_blank(c) ? Step::kMore : begin_item(c);
      case At::kWord:
        return take_word(c);
      case At::kQuote:
        return take_quote(c);
      case At::kString:
        return take_string(c);
      case At::kAfterItem:
        break;
    }
    return is_blank(c) ? Step::kMore : end_item(c);
  }

  Step begin_item(char c) {
    if (!levels_.empty() && c == levels_.back().closer && key_.empty()) return close();
    if (const size_t at = std::string_view("[({").find(c); at != std::string_view::npos) {
      if (is_key_ || levels_.size() == size_t{kMaxJsonDepth}) return Step::kOutside;
      is_key_ = c == '{' || (notation_ != nullptr && levels_.empty());
      add_value(is_key_ ? "{" : "[");
      levels_.push_back({.closer = "])}"[at], .is_object = is_key_});
      return Step::kMore;
    }
    at_ = c == '"' || c == '\'' || marked_quote().starts_with(c) ? At::kQuote : At::kWord;
    return advance(c);
  }

  Step end_item(char c) {
    at_ = At::kItem;
    if (std::exchange(is_key_, false)) return c == assign() ? Step::kMore : Step::kOutside;
    if (c == levels_.back().closer) return close();
    is_key_ = levels_.back().is_object;
    return c == ',' ? Step::kMore : Step::kOutside;
  }

  Step close() {
    out_ += levels_.back().is_object ? '}' : ']';
    levels_.pop_back();
    at_ = At::kAfterItem;
    is_key_ = false;
    return levels_.empty() ? Step::kLast : Step::kMore;
  }

  Step take_word(char c) {
    const std::string_view ends = is_key_ ? ",:=(){}[]<\"'\n" : ",]}<";
    if (ends.find(c) == ends.npos && c != levels_.back().closer) {
      token_ += c;
      return Step::kMore;
    }
    const std::string_view word = without_last_blanks(token_);
    if (word.empty() || (is_key_ && c != assign())) return Step::kOutside;
    if (is_key_) {
      append_json_string(key_, word);
    } else if (const std::optional<std::string> scalar = python_scalar_as_json(word)) {
      add_value(*scalar);
    } else if (!marked_quote().empty()) {
      add_value(to_json(json::string(word)));  // Gemma sometimes leaves a string unquoted.
    } else {
      return Step::kOutside;
    }
    token_.clear();
    return end_item(c);
  }

  Step take_quote(char c) {
    const char first = token_.empty() ? c : token_[0];
    if (first != '"' && first != '\'') {
      if (c != marked_quote()[token_.size()]) return Step::kOutside;
      token_ += c;
      if (token_ == marked_quote()) begin_string(token_, /*has_escapes=*/false);
      return Step::kMore;
    }
    if (c == first) {
      token_ += c;
      if (token_.size() == 3) begin_string(token_, /*has_escapes=*/true);
      return Step::kMore;
    }
    const bool is_empty = token_.size() == 2;
    begin_string({first}, /*has_escapes=*/true);
    if (is_empty) take_string(first);
    return take_string(c);
  }

  void begin_string(std::string quote, bool has_escapes) {
    string_.emplace(std::move(quote), has_escapes);
    token_.clear();
    at_ = At::kString;
    if (is_key_) key_ = "\"";
    if (!is_key_) add_value("\"");
  }

  Step take_string(char c) {
    const std::string delimiters =
        is_key_ ? std::string{assign()} : std::string{',', levels_.back().closer};
    std::string& out = is_key_ ? key_ : out_;
    if (string_->take(c, delimiters, out) == Step::kMore) return Step::kMore;
    out += '"';
    return end_item(c);
  }

  // A key is written only with its value, so that the JSON can be closed at any break.
  void add_value(std::string_view start) {
    if (!levels_.empty() && std::exchange(levels_.back().has_item, true)) out_ += ", ";
    if (!key_.empty()) out_ += std::exchange(key_, {}) + ": ";
    out_ += start;
  }

  const LiteralArguments* notation_;
  std::vector<Level> levels_;
  At at_ = At::kItem;
  bool is_key_ = false;
  std::string token_;  // A bare word, or an opening quote.
  std::string key_;    // As JSON, until its value begins.
  std::optional<StringBody> string_;
  std::string out_;
};

struct JsonCollector final : CallSink {
  void open(std::string_view /*name*/) override {}
  void add_arguments(std::string_view json_text) override { text += json_text; }
  void unread(std::string_view /*text*/) override {}

  std::string text;
};

}  // namespace

std::optional<std::string> python_scalar_as_json(std::string_view text) {
  if (text == "None" || text == "null") return "null";
  if (text == "True" || text == "true") return "true";
  if (text == "False" || text == "false") return "false";
  std::string digits(text);
  std::erase(digits, '_');
  return text.starts_with('_') ? std::nullopt : number_as_json(digits);
}

std::optional<std::string> python_container_as_json(std::string_view text) {
  if (text.find_first_of("[({") != 0) return std::nullopt;
  LiteralReader reader(nullptr);
  JsonCollector collector;
  Step step = Step::kMore;
  for (const char c : text) {
    if (step != Step::kMore) return std::nullopt;
    step = reader.take(c, collector);
  }
  return step == Step::kLast ? std::optional(std::move(collector.text)) : std::nullopt;
}

std::unique_ptr<Reader> make_literal_reader(const LiteralArguments& notation) {
  return std::make_unique<LiteralReader>(&notation);
}

}  // namespace relight::text
