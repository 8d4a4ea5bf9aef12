#include "common/options/help.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/options/words.h"

namespace relight::options {
namespace {

constexpr size_t kWidth = 100;

std::string wrapped(std::string_view text, size_t indent) {
  std::string result;
  std::string line;
  for (const std::string_view word : split(text, ' ')) {
    if (!line.empty() && indent + line.size() + 1 + word.size() > kWidth) {
      result += fmt::format("{:{}}{}\n", "", indent, line);
      line.clear();
    }
    line += fmt::format("{}{}", line.empty() ? "" : " ", word);
  }
  return result + fmt::format("{:{}}{}\n", "", indent, line);
}

// "--tensor-parallel-size, -tp N", with each part between two `quote`s.
std::string synopsis(const Flag& flag, std::string_view quote) {
  std::vector<std::string> names;
  for (const std::string_view name : split(flag.names, ' ')) {
    names.push_back(fmt::format("{0}{1}{0}", quote, name));
  }
  std::string result = fmt::format("{}", fmt::join(names, ", "));
  if (!flag.binding.placeholder.empty()) result += " " + flag.binding.placeholder;
  return result;
}

// Neighbouring flags that share their help, as one paragraph each.
std::vector<std::string> brief_paragraphs(const std::vector<const Flag*>& flags,
                                          std::string_view quote) {
  std::vector<std::string> paragraphs;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (i == 0 || flags[i]->help != flags[i - 1]->help) {
      paragraphs.push_back(flags[i]->help.empty() ? "" : fmt::format("{} ", flags[i]->help));
    } else {
      paragraphs.back() += ", ";
    }
    paragraphs.back() += synopsis(*flags[i], quote);
  }
  return paragraphs;
}

std::vector<const Flag*> flags_about(const FlagGroup& group, std::string_view topic) {
  std::string word = lower_case(topic);
  std::ranges::replace(word, '_', '-');
  const bool whole_group =
      word.empty() ? !group.brief : word == "all" || word == lower_case(group.title);
  std::vector<const Flag*> flags;
  for (const Flag& flag : group.flags) {
    if (whole_group || (!word.empty() && flag.names.find(word) != std::string_view::npos)) {
      flags.push_back(&flag);
    }
  }
  return flags;
}

std::string terminal_group(const FlagGroup& group, std::string_view topic) {
  const std::vector<const Flag*> flags = flags_about(group, topic);
  if (flags.empty()) return "";
  std::string result = fmt::format("\n{}:\n", group.title);
  if (group.brief) {
    for (const std::string& paragraph : brief_paragraphs(flags, ""))
      result += wrapped(paragraph, 2);
    return result;
  }
  for (const Flag* flag : flags) {
    const std::string& initial = flag->binding.default_text;
    result += fmt::format("  {}\n", synopsis(*flag, ""));
    result += wrapped(initial.empty() ? std::string(flag->help)
                                      : fmt::format("{} Default: {}.", flag->help, initial),
                      6);
  }
  return result;
}

std::string markdown_group(const FlagGroup& group) {
  const std::vector<const Flag*> flags = flags_about(group, "all");
  std::string result = fmt::format("\n## {}\n\n", group.title);
  if (group.brief) {
    for (const std::string& paragraph : brief_paragraphs(flags, "`")) {
      result += fmt::format("- {}\n", paragraph);
    }
    return result;
  }
  result += "| Flag | Default | Meaning |\n|---|---|---|\n";
  for (const Flag* flag : flags) {
    std::string names = synopsis(*flag, "`");
    // Lets a long list of choices wrap.
    for (size_t at = names.find('{'); (at = names.find(',', at)) != std::string::npos; at += 2) {
      names.insert(at + 1, " ");
    }
    const std::string& initial = flag->binding.default_text;
    result += fmt::format("| {} | {} | {} |\n", names,
                          initial.empty() ? "" : fmt::format("`{}`", initial), flag->help);
  }
  return result;
}

}  // namespace

std::string help_text(const Syntax& syntax, std::string_view topic) {
  if (topic == "markdown") {
    std::string page = fmt::format("# Flags\n\n<!-- Written by `make docs`. -->\n\n    {}\n\n{}\n",
                                   syntax.usage, syntax.summary);
    for (const FlagGroup& group : syntax.groups) page += markdown_group(group);
    return page;
  }
  std::string groups;
  for (const FlagGroup& group : syntax.groups) groups += terminal_group(group, topic);
  if (!topic.empty() && topic != "all") {
    return groups.empty() ? fmt::format("No flag matches '{}'.\n", topic) : groups.substr(1);
  }
  std::string text = fmt::format("Usage: {}\n", syntax.usage);
  for (const std::string_view paragraph : split(syntax.summary, '\n')) {
    text += "\n" + wrapped(paragraph, 0);
  }
  return text + groups;
}

}  // namespace relight::options
