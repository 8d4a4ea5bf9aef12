#include "front/text/parsers/markup.h"

#include <algorithm>

#include "front/text/parsers/scanning.h"

namespace relight::text {
namespace {

constexpr std::string_view kArgumentsHole = "$ARGUMENTS";
constexpr MarkupPart kHoles[] = {{MarkupPart::Kind::kName, "$NAME"},
                                 {MarkupPart::Kind::kId, "$ID"},
                                 {MarkupPart::Kind::kArguments, kArgumentsHole}};

void add_words(std::vector<std::string_view>& words, std::string_view markup) {
  while (!(markup = without_first_blanks(markup)).empty()) {
    const std::string_view word = markup.substr(0, markup.find_first_of("< \n", 1));
    if (std::ranges::count(words, word) == 0) words.push_back(word);
    markup.remove_prefix(word.size());
  }
}

}  // namespace

std::vector<MarkupPart> parts_of(std::string_view markup) {
  std::vector<MarkupPart> parts;
  while (!markup.empty()) {
    MarkupPart part{.text = markup.substr(0, markup.find('$', 1))};
    for (const MarkupPart& hole : kHoles) {
      if (markup.starts_with(hole.text)) part = hole;
    }
    parts.push_back(part);
    markup.remove_prefix(part.text.size());
  }
  return parts;
}

std::string_view head_of(const Spelling& spelling) {
  return spelling.call.substr(0, spelling.call.find(kArgumentsHole));
}

std::string_view tail_of(const Spelling& spelling) {
  return spelling.call.substr(head_of(spelling).size() + kArgumentsHole.size());
}

std::vector<std::string_view> markers_in(std::string_view markup) {
  std::vector<std::string_view> markers;
  for (size_t at = 0; (at = markup.find_first_of("<[", at)) != markup.npos; ++at) {
    const size_t end = markup.find_first_of("<>[] \n", at + 1);
    if (end != markup.npos && markup[end] == (markup[at] == '<' ? '>' : ']')) {
      markers.push_back(markup.substr(at, end + 1 - at));
    }
  }
  return markers;
}

std::vector<std::string_view> markers_of(const ToolFormat* calls,
                                         const ReasoningFormat* reasoning) {
  std::vector<std::string_view> markups;
  const auto add = [&](std::initializer_list<std::string_view> more) {
    markups.insert(markups.end(), more.begin(), more.end());
  };
  for (const Spelling& spelling : calls ? calls->spellings : std::span<const Spelling>()) {
    add({spelling.open, spelling.call, spelling.separator, spelling.close});
    if (const auto* tagged = std::get_if<TaggedArguments>(&spelling.notation)) {
      add({tagged->before_key, tagged->before_value, tagged->after_value});
    }
    if (const auto* literal = std::get_if<LiteralArguments>(&spelling.notation)) {
      add({literal->quote});
    }
  }
  if (reasoning != nullptr) {
    add({reasoning->start, reasoning->end, reasoning->other_start, reasoning->other_end,
         reasoning->implicit_end});
  }
  if (const MessageFormat* format = reasoning ? reasoning->messages : nullptr) {
    for (const auto list : {format->ends, format->header_starts, format->answers, format->calls}) {
      markups.insert(markups.end(), list.begin(), list.end());
    }
  }
  std::vector<std::string_view> markers;
  for (const std::string_view markup : markups) {
    for (const std::string_view marker : markers_in(markup)) {
      if (std::ranges::count(markers, marker) == 0) markers.push_back(marker);
    }
  }
  return markers;
}

std::string_view trigger_of(const Spelling& spelling) {
  if (!spelling.unmarked.empty()) return {};
  std::string_view start = spelling.open.empty() ? spelling.call : spelling.open;
  start = start.substr(0, start.find('$'));
  return start.substr(0, std::min(start.find_first_of(">]"), start.size() - 1) + 1);
}

std::vector<std::string_view> closers_of(const ToolFormat& format) {
  std::vector<std::string_view> closers;
  for (const Spelling& spelling : format.spellings) {
    const bool tail_has_brace = std::holds_alternative<JsonCall>(spelling.notation);
    add_words(closers, tail_of(spelling).substr(tail_has_brace ? 1 : 0));
    add_words(closers, spelling.separator);
    add_words(closers, spelling.close);
  }
  return closers;
}

}  // namespace relight::text
