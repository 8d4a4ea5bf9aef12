// Follows a spelling's markup up to the arguments, which the reader of its notation takes over.

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>

#include "front/text/parsers/markup.h"
#include "front/text/parsers/reader.h"

namespace relight::text {
namespace {

class CallReader final : public Reader {
 public:
  CallReader(ReadingContext& context, const Spelling& spelling, bool is_first)
      : context_(context), spelling_(spelling) {
    std::string_view head = head_of(spelling);
    if (is<JsonCall>()) head = head.substr(0, head.find('{'));
    parts_ = parts_of(head);
    if (is_first) parts_.insert(parts_.begin(), {.text = spelling.open});
    std::erase_if(parts_, [](const MarkupPart& part) { return without_blanks(part.text).empty(); });
  }

  Step take(char c, CallSink& sink) override {
    if (arguments_) return arguments_->take(c, sink);
    if (at_ == parts_.size()) return begin_arguments(c, sink);
    if (parts_[at_].kind == MarkupPart::Kind::kText) return take_markup(c);
    const bool is_name = parts_[at_].kind == MarkupPart::Kind::kName;
    std::string& word = is_name ? name_ : id_;
    if (word.empty() && is_blank(c)) return Step::kMore;
    if (is_name ? continues_name(c) : std::isalnum(static_cast<unsigned char>(c)) != 0) {
      word += c;
      return Step::kMore;
    }
    if (word.empty()) return Step::kOutside;
    ++at_;
    return take(c, sink);
  }

  Step cut(CallSink& sink) override {
    if (arguments_) return arguments_->cut(sink);
    if (at_ == parts_.size() && is_name_closed()) sink.open(tool_name());
    return Step::kLast;
  }

 private:
  template <typename Kind>
  const Kind* is() const {
    return std::get_if<Kind>(&spelling_.notation);
  }

  Step take_markup(char c) {
    if (!markup_) markup_.emplace(parts_[at_].text);
    const Step step = markup_->take(c);
    if (step != Step::kLast) return step;
    markup_.reset();
    ++at_;
    return Step::kMore;
  }

  // The name of a tool that was offered may hold any byte.
  bool continues_name(char c) const {
    return is_name_byte(c) || std::ranges::any_of(context_.plan.tools, [&](const Tool& tool) {
             return tool.name.starts_with(name_) && tool.name[name_.size()] == c;
           });
  }

  // Whether markup followed the name, and so showed that this is a call.
  bool is_name_closed() const {
    return !name_.empty() && parts_.back().kind == MarkupPart::Kind::kText;
  }

  // Templates that list a tool as "NAME.*" leave their models free to fill in the star.
  std::string_view tool_name() const {
    if (context_.format.messages == nullptr || context_.find_tool(name_) != nullptr) return name_;
    const std::string_view stem = std::string_view(name_).substr(0, name_.find('.'));
    return context_.find_tool(stem) != nullptr ? stem : name_;
  }

  Step begin_arguments(char c, CallSink& sink) {
    const bool is_marked = spelling_.unmarked.empty();
    if (const auto* tagged = is<TaggedArguments>()) {
      const Tool* tool = context_.find_tool(tool_name());
      if (tool == nullptr && !is_name_closed()) return Step::kOutside;
      arguments_ = make_tagged_reader(context_, *tagged, tool);
      sink.open(tool_name());
      sink.add_arguments("{");
      return take(c, sink);
    }
    if (is_blank(c)) return Step::kMore;
    const auto* literal = is<LiteralArguments>();
    if (c != (literal != nullptr ? literal->brackets[0] : '{')) {
      if (c == '<' && is_name_closed()) {
        sink.open(tool_name());
        sink.add_arguments("{}");
      }
      return Step::kOutside;
    }
    if (is<JsonCall>()) {
      arguments_ = make_json_call_reader(context_, is_marked);
      return Step::kMore;
    }
    arguments_ = literal != nullptr ? make_literal_reader(*literal) : make_json_reader();
    sink.open(tool_name());
    return take(c, sink);
  }

  ReadingContext& context_;
  const Spelling& spelling_;
  std::vector<MarkupPart> parts_;
  size_t at_ = 0;
  std::optional<MarkupMatcher> markup_;
  std::string name_;
  std::string id_;
  std::unique_ptr<Reader> arguments_;
};

// Ordinary text can begin like an unmarked list of calls. So this keeps a call back until it is
// whole, and is followed by what goes on with the list or closes it.
class WholeCallReader final : public Reader, private CallSink {
 public:
  WholeCallReader(std::unique_ptr<Reader> reader, const Spelling& spelling)
      : reader_(std::move(reader)), spelling_(spelling) {}

  Step take(char c, CallSink& sink) override {
    if (reader_) {
      const Step step = reader_->take(c, *this);
      if (step == Step::kLast) reader_.reset();
      return step == Step::kOutside ? step : Step::kMore;
    }
    if (is_blank(c)) return Step::kMore;
    if (spelling_.separator.starts_with(c) || spelling_.close.starts_with(c)) cut(sink);
    return Step::kOutside;
  }

  Step cut(CallSink& sink) override {
    if (reader_) return Step::kLast;
    sink.open(name_);
    sink.add_arguments(arguments_);
    return Step::kLast;
  }

 private:
  void open(std::string_view name) override { name_ = name; }
  void add_arguments(std::string_view json_text) override { arguments_ += json_text; }
  void unread(std::string_view /*text*/) override {}  // Only a call that broke off gives any back.

  std::unique_ptr<Reader> reader_;
  const Spelling& spelling_;
  std::string name_;
  std::string arguments_;
};

}  // namespace

const Tool* ReadingContext::find_tool(std::string_view name) const {
  const auto found = std::ranges::find(plan.tools, name, &Tool::name);
  return found == plan.tools.end() ? nullptr : &*found;
}

std::unique_ptr<Reader> make_call_reader(ReadingContext& context, const Spelling& spelling,
                                         bool is_first) {
  auto reader = std::make_unique<CallReader>(context, spelling, is_first);
  const bool may_be_text = !spelling.unmarked.empty() && context.plan.guidance == Guidance::kNone;
  if (!may_be_text || std::holds_alternative<JsonCall>(spelling.notation)) return reader;
  return std::make_unique<WholeCallReader>(std::move(reader), spelling);
}

}  // namespace relight::text
