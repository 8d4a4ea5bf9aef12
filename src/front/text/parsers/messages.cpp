#include "front/text/parsers/messages.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "front/text/parsers/calls.h"
#include "front/text/parsers/markup.h"
#include "front/text/parsers/scanning.h"

namespace relight::text {
namespace {

constexpr size_t kLongestHeader = 1024;
constexpr std::string_view kTo = "to=";
constexpr std::string_view kChannel = "<|channel|>";

std::string_view word_after(std::string_view header, std::string_view sign) {
  const size_t at = header.rfind(sign);
  if (at == header.npos) return {};
  header.remove_prefix(at + sign.size());
  return header.substr(0, header.find_first_of("< \n"));
}

// Whom a message is for: its recipient, or failing that its channel.
std::string_view address_of(std::string_view header) {
  const std::string_view recipient = word_after(header, kTo);
  return recipient.empty() ? word_after(header, kChannel) : recipient;
}

class MessagesParser final : public ReplyParser {
 public:
  explicit MessagesParser(const ReplyPlan& plan)
      : plan_(plan), format_(*plan.messages()), boundaries_(boundaries()) {
    if (plan.reasoning->opening == Opening::kAlready) at_ = At::kReasoning;
  }

  void feed(std::string_view text, ReplyPieces& out) override {
    for (const char c : text) {
      if (at_ == At::kHeader) {
        take_header(c, out);
      } else {
        take_body(c, out);
      }
    }
  }

  void finish(ReplyPieces& out) override {
    if (at_ == At::kHeader && !is_header_begun() && !has_message_) read_as_answer(out);
    if (at_ == At::kHeader) return;
    send(boundaries_.release(), out);
    if (call_) call_->finish(out);
  }

 private:
  enum class At : uint8_t { kHeader, kReasoning, kAside, kAnswer, kCall };

  bool is_guided() const { return plan_.guidance != Guidance::kNone; }

  // A grammar ends messages in one way, so any other marker is then only text.
  std::vector<std::string_view> boundaries() const {
    if (is_guided()) return {format_.next};
    std::vector<std::string_view> markers(format_.ends.begin(), format_.ends.end());
    markers.insert(markers.end(), format_.header_starts.begin(), format_.header_starts.end());
    markers.push_back(format_.body);
    return markers;
  }

  bool header_begins_with_any(bool whole) const {
    const std::string_view header = without_first_blanks(header_);
    const auto begins = [&](std::string_view start) {
      return header.starts_with(start) || (!whole && start.starts_with(header));
    };
    return begins(kTo) || begins(format_.body) || std::ranges::any_of(format_.ends, begins) ||
           std::ranges::any_of(format_.header_starts, begins);
  }
  bool is_header_begun() const { return header_begins_with_any(/*whole=*/true); }

  void take_header(char c, ReplyPieces& out) {
    header_ += c;
    if (header_.ends_with(format_.body)) return begin_body(std::exchange(header_, {}), out);
    if (header_.size() > kLongestHeader || !header_begins_with_any(/*whole=*/false)) {
      read_as_answer(out);
    }
  }

  // The reply has no header where one belongs.
  void read_as_answer(ReplyPieces& out) {
    at_ = At::kAnswer;
    send(std::exchange(header_, {}), out);
  }

  void begin_body(std::string_view header, ReplyPieces& out) {
    const std::string_view address = address_of(header);
    const auto is_address_of = [&](std::string_view known) { return address_of(known) == address; };
    has_message_ = true;
    recent_.clear();
    if (is_address_of(format_.reasoning)) {
      at_ = At::kReasoning;
    } else if (is_address_of(format_.aside)) {
      at_ = At::kAside;
    } else if (word_after(header, kTo).empty() ||
               std::ranges::any_of(format_.answers, is_address_of)) {
      at_ = At::kAnswer;
    } else {
      begin_call(address, out);
    }
  }

  // A message to anyone else, such as a tool that is built into the model, is part of its thinking.
  void begin_call(std::string_view recipient, ReplyPieces& out) {
    const std::string_view prefix = word_after(parts_of(format_.calls[0])[0].text, kTo);
    const bool is_function = recipient.starts_with(prefix) && recipient != prefix;
    if (is_function) recipient.remove_prefix(prefix.size());
    const bool is_tool = is_function || std::ranges::count(plan_.tools, recipient, &Tool::name) > 0;
    at_ = is_tool && plan_.calls != nullptr ? At::kCall : At::kReasoning;
    if (at_ != At::kCall) return;
    const bool is_bare = head_of(plan_.calls->spellings[0]).empty();
    call_ = is_bare ? make_arguments_parser(std::string(recipient)) : make_calls_parser(plan_);
    call_->feed("", out);
    last_kind_ = ReplyPiece::Kind::kCallName;
  }

  void take_body(char c, ReplyPieces& out) {
    std::string text;
    const std::string_view marker = boundaries_.take(c, text);
    send(text, out);
    if (marker.empty()) return;
    if (!may_end_body()) return send(marker, out);
    if (call_) std::exchange(call_, nullptr)->finish(out);
    at_ = At::kHeader;
    is_new_message_ = true;
    // A model may go straight from a body to the next recipient.
    if (marker == format_.body) {
      const std::string recipient(word_after(recent_, kTo));
      return begin_body(recipient.empty() ? "" : std::string(kTo) + recipient, out);
    }
    if (std::ranges::count(format_.header_starts, marker) > 0) header_ = marker;
  }

  // Inside an argument, a marker is text.
  bool may_end_body() const {
    if (at_ != At::kCall) return at_ != At::kAnswer || !is_guided();
    if (!call_->is_in_argument()) return true;
    // Without a grammar, the last value waits to see whether anything follows its closers.
    const Spelling& spelling = plan_.calls->spellings[0];
    const std::string_view last = without_last_blanks(recent_);
    return !is_guided() && !spelling.close.empty() &&
           (last.ends_with(spelling.close) || last.ends_with(without_blanks(tail_of(spelling))));
  }

  void send(std::string_view text, ReplyPieces& out) {
    if (text.empty()) return;
    if (recent_.size() > 2 * kLongestHeader) recent_.erase(0, recent_.size() - kLongestHeader);
    recent_ += text;
    if (at_ == At::kCall) return call_->feed(text, out);
    const auto kind =
        at_ == At::kReasoning ? ReplyPiece::Kind::kReasoning : ReplyPiece::Kind::kContent;
    if (std::exchange(is_new_message_, false) && last_kind_ == kind) append_piece(out, kind, "\n");
    last_kind_ = kind;
    append_piece(out, kind, text);
  }

  const ReplyPlan& plan_;
  const MessageFormat& format_;
  MarkerFinder boundaries_;
  At at_ = At::kHeader;
  std::string header_;
  std::string recent_;  // The end of the body so far.
  std::unique_ptr<AnswerParser> call_;
  bool has_message_ = false;
  bool is_new_message_ = false;
  std::optional<ReplyPiece::Kind> last_kind_;
};

}  // namespace

std::unique_ptr<ReplyParser> make_messages_parser(const ReplyPlan& plan) {
  return std::make_unique<MessagesParser>(plan);
}

}  // namespace relight::text
