#pragma once

#include <map>
#include <string>

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::text::schema {

// Finds what a $ref names in its own document: by pointer, by $id or by $anchor.
class Document {
 public:
  explicit Document(const json::value& root);

  // `schema` has a $ref.
  Result<const json::value*> target_of(const json::object& schema) const;

 private:
  void index(const json::value& node, std::string base);

  std::map<std::string, const json::value*> by_address_;
  std::map<const json::object*, std::string> references_;  // As whole addresses.
};

}  // namespace relight::text::schema
