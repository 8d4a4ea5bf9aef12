#include "front/text/grammars/markers.h"

#include <fmt/format.h>

#include <vector>

#include "front/text/grammars/lark.h"
#include "front/text/parsers/markup.h"

namespace relight::text {

std::string lark_without(std::span<const std::string_view> parts) {
  if (parts.empty()) return std::string(kAnyText);
  std::vector<std::string> literals;
  for (const std::string_view part : parts) literals.push_back(lark_literal(part));
  return fmt::format("({0} & ~({0} ({1}) {2}))", kAnyText, fmt::join(literals, " | "), kAnyBytes);
}

std::string Markers::atoms(std::string_view markup, std::string_view name,
                           std::string_view id) const {
  std::string atoms;
  std::string text;  // Is one atom, up to the next special token or id.
  const auto add_atom = [&](std::string_view atom) {
    if (!text.empty()) atoms += lark_literal(std::exchange(text, {})) + " ";
    atoms.append(atom).append(" ");
  };
  for (auto [kind, rest] : parts_of(markup)) {
    if (kind == MarkupPart::Kind::kName) text += name;
    if (kind == MarkupPart::Kind::kId) add_atom(id);
    if (kind != MarkupPart::Kind::kText) continue;
    for (std::string_view special; !(special = first_special(rest)).empty();) {
      text += rest.substr(0, special.data() - rest.data());
      add_atom(fmt::format("<[{}]>", to_json(special_tokens_.at(special))));
      rest.remove_prefix(special.data() + special.size() - rest.data());
    }
    text += rest;
  }
  return text.empty() && !atoms.empty() ? atoms : atoms + lark_literal(text);
}

Markers::Ending Markers::ending(std::string_view markup) const {
  if (const std::string_view special = first_special(markup); !special.empty()) {
    const size_t at = special.data() - markup.data();
    return {special, lark_literal(markup.substr(0, at)), atoms(markup.substr(at))};
  }
  // Markup that ends as it begins could otherwise be found where it overlaps the text.
  const bool overlaps = markup.size() > 1 && markup.front() == markup.back();
  return {markup.substr(0, markup.size() - (overlaps ? 1 : 0)), lark_literal(markup), ""};
}

std::string_view Markers::first_special(std::string_view markup) const {
  for (const std::string_view marker : markers_in(markup)) {
    if (special_tokens_.contains(marker)) return marker;
  }
  return {};
}

}  // namespace relight::text
