#include "front/text/grammars/schema/document.h"

#include "common/base/text.h"
#include "front/text/json_fields.h"

namespace relight::text::schema {
namespace {

std::string resolve_address(std::string_view base, std::string_view reference) {
  const size_t mark = reference.find_first_of(":/#");
  if (mark != reference.npos && reference[mark] == ':') return std::string(reference);
  if (reference.starts_with('/')) {
    base = base.substr(0, base.find('/', base.find("//") + 2));
  } else if (!reference.empty() && !reference.starts_with('#')) {
    base = base.substr(0, base.rfind('/') + 1);
  }
  if (reference.starts_with("./")) reference.remove_prefix(2);
  return fmt::format("{}{}", base, reference);
}

}  // namespace

Document::Document(const json::value& root) {
  by_address_[""] = &root;
  index(root, "");
}

void Document::index(const json::value& node, std::string base) {
  for (const json::value& item : array_or_empty(node)) index(item, base);
  if (!node.is_object()) return;
  if (const json::value& id = field(node, "$id"); id.is_string()) {
    std::string address = resolve_address(base, id.get_string());
    if (address.ends_with('#')) address.pop_back();
    base = address.substr(0, address.find('#'));
    by_address_.emplace(std::move(address), &node);
  }
  if (const json::value& anchor = field(node, "$anchor"); anchor.is_string()) {
    by_address_.emplace(fmt::format("{}#{}", base, string_or_empty(anchor)), &node);
  }
  if (const json::value& reference = field(node, "$ref"); reference.is_string()) {
    references_[&node.get_object()] = resolve_address(base, reference.get_string());
  }
  for (const auto& member : node.get_object()) index(member.value(), base);
}

Result<const json::value*> Document::target_of(const json::object& schema) const {
  const auto reference = references_.find(&schema);
  if (reference == references_.end()) return invalid_request("", "'$ref' must be a string");
  const std::string& address = reference->second;
  if (const auto named = by_address_.find(address); named != by_address_.end()) {
    return named->second;
  }
  const size_t mark = address.find('#');
  if (const auto resource = by_address_.find(address.substr(0, mark));
      resource != by_address_.end()) {
    boost::system::error_code failure;
    const std::string pointer = percent_decode(std::string_view(address).substr(mark + 1));
    if (const json::value* found = resource->second->find_pointer(pointer, failure)) return found;
  }
  return invalid_request("", "the $ref '{}' names nothing in this schema",
                         string_or_empty(field(schema, "$ref")));
}

}  // namespace relight::text::schema
