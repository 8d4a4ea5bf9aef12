// What each keyword lets through. tests/e2e/test_schemas.py samples under generated schemas.

#include <gtest/gtest.h>

#include <random>

#include "tests/front/text/grammar_fixture.h"

namespace relight::text {
namespace {

class Schema : public Grammar {
 protected:
  void check(const std::string& schema, const Texts& good, const Texts& bad) const {
    Grammar::check(of(Kind::kJsonSchema, schema), good, bad);
  }

  // The texts are those of strings, without their quotes.
  void check_strings(const char* keyword, const char* value, Texts good, Texts bad) const {
    for (Texts* texts : {&good, &bad}) {
      for (std::string& text : *texts) text = fmt::format("\"{}\"", text);
    }
    check(to_json(json::object{{"type", "string"}, {keyword, value}}), good, bad);
  }

  void check_refused(const std::string& schema, std::string_view reason) const {
    Grammar::check_refused(of(Kind::kJsonSchema, schema), reason);
  }
};

TEST_F(Schema, ExcludesExcludedBounds) {
  check(R"({"type": "number", "exclusiveMinimum": 0, "maximum": 0.5})",
        {"0.5", "0.500", "0.0001", "1e-5", "2.5E-07"},
        {"0", "0.0", "-0", "0.51", "1e-400", "6e-1"});
  check(R"({"type": "number", "exclusiveMinimum": -0.1, "exclusiveMaximum": 1})",
        {"0", "-0.09", "0.999"}, {"-0.1", "1", "1.0", "0.99999999999999999999"});
  check(R"({"type": "integer", "minimum": 1, "exclusiveMinimum": true, "exclusiveMaximum": 3.5})",
        {"2", "3"}, {"1", "4"});
}

TEST_F(Schema, TakesBoundsAsWideAsTheType) {
  check(R"({"type": "integer", "minimum": -9223372036854775808, "maximum": 18446744073709551615})",
        {"-9223372036854775808", "0", "18446744073709551615"},
        {"-9223372036854775809", "18446744073709551616", "01", "-0"});
  check(R"({"type": "integer", "minimum": 0, "maximum": 1000000000000000000000000000000})",
        {"99999999999999999999999999999"}, {"1000000000000000000000000000001"});
  check(R"({"type": "number", "minimum": -1.7976931348623157e308, "maximum": 3.4028235e38})",
        {"-12345678.9", "3e37"}, {"4e38"});
  check(R"({"type": "number", "minimum": 1e-30, "maximum": 2e-30})",
        {"0.0000000000000000000000000000015"}, {"0"});
}

TEST_F(Schema, WritesExactlyTheMultiplesWithinBounds) {
  std::mt19937 random(5);
  for (int round = 0; round < 12; ++round) {
    const int step = 1 + static_cast<int>(random() % 40);
    const int low = static_cast<int>(random() % 260) - 200;
    const int high = low + step + static_cast<int>(random() % 150);
    Texts good;
    Texts bad;
    for (int hundredths = low - 12; hundredths < high + 12; ++hundredths) {
      const bool fits = hundredths > low && hundredths <= high && hundredths % step == 0;
      (fits ? good : bad).push_back(fmt::format("{}", hundredths / 100.0));
    }
    check(fmt::format(R"({{"exclusiveMinimum": {}, "maximum": {}, "multipleOf": {}}})", low / 100.0,
                      high / 100.0, step / 100.0),
          good, bad);
  }
  check(R"({"type": "integer", "multipleOf": 86400})", {"0", "-1798675200"}, {"1798675201", "864"});
}

TEST_F(Schema, FollowsLookAhead) {
  check_strings("pattern", R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)", {"1", "-.5", "10.25"},
                {"", "+", "-.", "1.2.3"});
  check_strings("pattern", R"(^(?=.*\d)(?=.*[A-Z]).{4,}$)", {"a1B\\\"", "1111A"},
                {"a1B", "a1b\\u001f"});
  check_strings("pattern", R"(^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+D)?(T(?=\d)(\d+H)?(\d+M)?)?)$)",
                {"P1W", "P2DT3M"}, {"P", "P1DT"});
  check_strings("pattern", R"(^((?!\.\.).)*$)", {"", "a.b."}, {"a..b"});
}

TEST_F(Schema, SeesAtOnceThatALongStringHasMatchedWhatItMayNot) {
  check(R"({"type": "string", "maxLength": 5000, "not": {"pattern": "ab"}})", {R"("ba")"},
        {R"("cab")"});
  check(R"x({"type": "string", "maxLength": 5000, "pattern": "^(?!.*ab)"})x", {R"("ba")"},
        {R"("cab")"});
}

TEST_F(Schema, FindsAPatternAnywhereAndEscapesIt) {
  check_strings("pattern", R"(n|^\t$)", {"ana", "\\t"}, {"\\n", "a\\t", "\t"});
  check_strings("pattern", R"(^[^[\]&&]\/$)", {"a/", "\\\\/", "東/"}, {"[/", "&/"});
}

TEST_F(Schema, FollowsFormats) {
  check_strings("format", "date", {"2024-02-29", "2000-02-29", "0001-12-31"},
                {"2023-02-29", "1900-02-29", "2024-04-31", "0000-01-01"});
  check_strings("format", "date-time", {"2026-01-02T03:04:05.5+01:00"}, {"2026-01-02T24:00:00Z"});
  check_strings("format", "duration", {"P1Y2M", "PT5S"}, {"P", "P1DT"});
  check_strings("format", "ipv4", {"0.10.109.255", "199.100.99.249"}, {"1.2.3.256", "01.2.3.4"});
  check_strings("format", "ipv6", {"::", "1::", "::1:2", "1:2:3:4:5:6:7:8"}, {":::", "1::2::3"});
  check_strings("format", "uri", {"https://a.b:80/c?d=%20#e", "urn:a:b"}, {"a", "a:b c"});
  check_strings("format", "email", {"a.b+c@d.ef"}, {"a..b@d.ef", "a"});
  check(R"({"type": "string", "format": "cuid", "pattern": "^c"})", {R"("c1")"}, {R"("d")"});
  check(R"({"type": "integer", "format": "int32"})", {"1"}, {});
}

constexpr const char* kRides = R"(
    "oneOf": [{"$ref": "#/$defs/Bus"}, {"$ref": "#/$defs/Tram"}],
    "$defs": {
      "Bus": {"type": "object", "properties": {"kind": {"const": "bus"}, "next": {"$ref": "#"}}},
      "Tram": {"type": "object", "properties": {"kind": {"enum": ["tram"]}}}}})";

TEST_F(Schema, AlwaysWritesTheTagOfAUnion) {
  for (const std::string head : {"{", R"({"discriminator": {"propertyName": "kind"},)"}) {
    check(head + kRides, {R"({"kind": "bus", "next": {"kind": "tram"}})"},
          {"{}", R"({"kind": "bus", "next": {}})", R"({"kind": "cab"})"});
  }
}

TEST_F(Schema, KeepsOverlappingOptionsApart) {
  check(R"({"type": "number", "oneOf": [{"minimum": 1}, {"maximum": 2}]})", {"0.5", "2.5"},
        {"1", "2"});
  check(R"({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]})", {R"({"a": 1})", R"({"b": 1})"},
        {"{}", "1", R"({"a": 1, "b": 1})", R"({"a": 1, "\u0062": 1})"});
  check(R"({"not": {"enum": ["a", 1, null, [true]]}})", {R"("ab")", "1.5", "true", "[false]"},
        {R"("a")", "1", "1.0", "null", "[true]"});
  check(R"({"properties": {"a": {}, "b": {}}, "if": {"properties": {"a": {"const": 1}}},
            "else": {"required": ["b"]}, "dependentRequired": {"b": ["a"]}})",
        {"{}", R"({"a": 1})", R"({"a": 2, "b": 0})"}, {R"({"a": 2})", R"({"b": 0})"});
}

TEST_F(Schema, GivesEachKeyAllTheRulesThatApply) {
  check(R"({"properties": {"ab": {"type": "integer"}}, "additionalProperties": {"type": "null"},
            "patternProperties": {"^a": {"minimum": 2}, "b$": {"maximum": 3}}})",
        {R"({"ab": 2, "axb": 3, "a": 9, "c": null})"},
        {R"({"ab": 1})", R"({"axb": 4})", R"({"c": 1})", R"({"c": null, "ab": null})"});
  check(R"({"propertyNames": {"enum": ["x", "y"]}, "minProperties": 2})", {R"({"x": 1, "y": 1})"},
        {R"({"x": 1})", R"({"x": 1, "x": 1})"});
  check(R"({"propertyNames": {"maxLength": 1}, "maxProperties": 1})", {R"({"x": 1})"},
        {R"({"xx": 1})", R"({"x": 1, "y": 1})"});
}

TEST_F(Schema, FollowsTuplesAndSets) {
  check(R"({"prefixItems": [{"const": 1}], "items": {"const": 2}, "minItems": 2, "maxItems": 3})",
        {"[1, 2]", "[1, 2, 2]"}, {"[1]", "[2, 2]", "[1, 2, 2, 2]"});
  check(R"({"items": {"enum": ["a", "b", 1, 1.0]}, "uniqueItems": true, "minItems": 2})",
        {R"(["b", "a"])", R"([1, "a", "b"])"}, {R"(["a"])", R"(["a", "a"])", "[1, 1]"});
}

TEST_F(Schema, OffersNothingThatCannotBeFinished) {
  for (const std::string never :
       {R"({"$ref": "#/$defs/Endless"})",
        R"({"type": "string", "pattern": "^ab$", "maxLength": 1})",
        R"({"type": "integer", "minimum": 1, "maximum": 6, "multipleOf": 7})", R"({"not": {}})"}) {
    const std::string schema = R"({"type": "object", "additionalProperties": false, "$defs": {
        "Endless": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/Endless"}}},
        "patternProperties": {"^a$": {}}, "properties": {"a": )" +
                               never + "}}";
    Matcher matcher = must(compiler.compile(of(Kind::kJsonSchema, schema)));
    must(matcher.consume(*tokenizer.find("{")));
    EXPECT_FALSE(allows(must(matcher.mask()), *tokenizer.find("\""))) << never;
    check(schema, {"{}"}, {});
  }
}

TEST_F(Schema, FindsWhatAReferenceNames) {
  check(R"({"$id": "https://example.com/a/root.json", "prefixItems": [
            {"$ref": "one.json"}, {"$ref": "#two"}, {"$ref": "#/$defs/a~1b%20c"}], "$defs": {
            "One": {"$id": "/a/one.json", "const": 1}, "Two": {"$anchor": "two", "const": 2},
            "a/b c": {"const": 3}}})",
        {"[1, 2, 3]"}, {"[2]", "[1, 3]", "[1, 2, 2]"});
}

TEST_F(Schema, RefusesByName) {
  check_refused(R"({"type": "array", "uniqueItems": true})", "uniqueItems");
  check_refused(R"({"contains": {}, "x-guidance": {"lenient": true}})", "'contains'");
  check_refused(R"({"minProperties": 2})", "minProperties");
  check_refused(R"({"format": "colour"})", "colour");
  check_refused(R"({"type": "text"})", R"("text" is not a type)");
  check_refused(R"({"minimum": "1"})", "'minimum' must be a number");
  check_refused(R"({"pattern": "(a"})", "unclosed group, in the pattern (a");
  check_refused(R"({"pattern": "(?<!a)b"})", "look-behind");
  check_refused(R"({"$ref": "#"})", "leads back to itself");
  check_refused(R"({"$ref": "#/$defs/Missing"})", "Missing");
  check_refused(R"({"$ref": "https://example.com/schema"})", "names nothing in this schema");
  check_refused(R"({"type": "object", "required": ["n"],
                    "properties": {"n": {"type": "integer", "minimum": 2, "maximum": 1}}})",
                R"(no value can be written for {"type":"integer","minimum":2,"maximum":1})");
}

}  // namespace
}  // namespace relight::text
