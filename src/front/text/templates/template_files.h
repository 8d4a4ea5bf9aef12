#pragma once

#include <functional>
#include <map>
#include <string>

#include "common/base/files/folder.h"
#include "common/base/result.h"

namespace relight::text {

// A model's chat templates by name, such as "default" and "tool_use".
using TemplateSources = std::map<std::string, std::string, std::less<>>;

Result<TemplateSources> read_template_files(const Folder& folder);

// What --chat-template means: one of the model's templates, a file, or a template itself.
Result<std::string> resolve_template(const std::string& path_or_source,
                                     const TemplateSources& named);

}  // namespace relight::text
