#include "front/text/templates/template_files.h"

#include "common/base/files/file.h"
#include "front/text/json_fields.h"

namespace relight::text {
namespace {

namespace fs = std::filesystem;

// "chat_template" is one template, or a list of names and templates.
Result<TemplateSources> read_from_json(const Folder& folder, std::string_view name) {
  const json::object file = TRY(folder.read_optional_json(name));
  const json::value& entry = field(file, "chat_template");
  TemplateSources sources;
  if (entry.is_string()) sources["default"] = string_or_empty(entry);
  for (const json::value& item : array_or_empty(entry)) {
    sources.emplace(string_or_empty(field(item, "name")), string_or_empty(field(item, "template")));
  }
  return sources;
}

}  // namespace

Result<TemplateSources> read_template_files(const Folder& folder) {
  TemplateSources sources;
  if (folder.contains("chat_template.jinja")) {
    sources["default"] = TRY(folder.read_text("chat_template.jinja"));
  }
  for (const std::string& name : folder.list("additional_chat_templates", ".jinja")) {
    sources[fs::path(name).stem()] = TRY(folder.read_text(name));
  }
  if (sources.empty()) sources = TRY(read_from_json(folder, "chat_template.json"));
  if (sources.empty()) sources = TRY(read_from_json(folder, "tokenizer_config.json"));
  return sources;
}

Result<std::string> resolve_template(const std::string& path_or_source,
                                     const TemplateSources& named) {
  if (const auto found = named.find(path_or_source); found != named.end()) return found->second;
  std::error_code absent;
  const bool looks_like_jinja = path_or_source.find_first_of("{}\n") != std::string::npos;
  if (looks_like_jinja && !fs::exists(path_or_source, absent)) return path_or_source;
  Result<std::string> source = read_text_file(path_or_source);
  if (!source) return configuration_error("--chat-template: {}", source.error().message);
  return source;
}

}  // namespace relight::text
