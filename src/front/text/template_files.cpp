#include "front/text/template_files.h"

#include "common/base/file.h"
#include "front/text/json_fields.h"
#include "front/text/tokenizer_files.h"

namespace relight::text {
namespace {

namespace fs = std::filesystem;

// "chat_template" is one template, or a list of names and templates.
Result<TemplateSources> read_from_json(const fs::path& path) {
  const json::object file = TRY(read_optional_object(path));
  const json::value& entry = field(file, "chat_template");
  TemplateSources sources;
  if (entry.is_string()) sources["default"] = string_or_empty(entry);
  for (const json::value& item : array_or_empty(entry)) {
    sources.emplace(string_or_empty(field(item, "name")), string_or_empty(field(item, "template")));
  }
  return sources;
}

}  // namespace

Result<TemplateSources> read_template_files(const fs::path& folder) {
  TemplateSources sources;
  std::error_code absent;
  if (fs::exists(folder / "chat_template.jinja", absent)) {
    sources["default"] = TRY(read_text_file(folder / "chat_template.jinja"));
  }
  for (const fs::path& path :
       fs::directory_iterator(folder / "additional_chat_templates", absent)) {
    if (path.extension() == ".jinja") sources[path.stem()] = TRY(read_text_file(path));
  }
  if (sources.empty()) sources = TRY(read_from_json(folder / "chat_template.json"));
  if (sources.empty()) sources = TRY(read_from_json(folder / "tokenizer_config.json"));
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
