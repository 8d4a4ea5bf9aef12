#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "front/text/grammars/schema/document.h"
#include "front/text/grammars/schema/keywords.h"
#include "front/text/grammars/schema/shape.h"

namespace relight::text::schema {

// Resolves the keywords that combine schemas, which leaves a union of shapes. The shapes point into
// the document and into this.
class Expander {
 public:
  // Without `bounds`, it reads oneOf as anyOf, and so gives a bound on a schema's values. With
  // such an expander it is exact, and asks that one which options of a oneOf can overlap.
  Expander(const Document& document, Expander* bounds) : document_(document), bounds_(bounds) {}

  Result<Shapes> expand(const Terms& terms);

 private:
  Result<Shapes> expand(Term term);
  Result<Shapes> of_schema(const json::object& schema, bool negated);
  Result<Shapes> of_keyword(const Keyword& keyword);
  Result<Shapes> of_constant(const json::value& constant, bool negated);
  Result<Shapes> of_enum(const Keyword& keyword);
  Result<Shapes> of_condition(const Keyword& keyword);
  Result<Shapes> of_dependencies(const Keyword& keyword);
  Result<Shapes> of_one(const Keyword& keyword);
  Result<Shapes> of_none_or_several(const json::array& options);
  Result<std::vector<Shapes>> expand_each(const json::array& schemas, bool negated);

  // These four err towards "yes", and are asked of `bounds_`.
  Result<bool> may_have_value(const Shapes& shapes, int depth);
  Result<bool> may_have_object(const Shape& object, int depth);
  Result<bool> may_overlap(const std::vector<Shapes>& options);
  Result<std::optional<std::string_view>> find_tag(const std::vector<Shapes>& options);

  const Document& document_;
  Expander* bounds_;
  std::map<Term, std::optional<Shapes>> expanded_;  // Empty while the term is being expanded.
  std::deque<json::value> made_;                    // Schemas that stand for constants.
};

}  // namespace relight::text::schema
