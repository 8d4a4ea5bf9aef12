#include "front/pictures/processor.h"

#include <gtest/gtest.h>

#include "tests/support/checkpoint_copy.h"
#include "worker/models/registry.h"

namespace relight::pictures {
namespace {

Result<Processor> processor_of(std::string_view name, std::string_view overrides = "{}",
                               int32_t most_tokens = 1024) {
  const Folder folder(fixture(name));
  const models::TowerOutline tower =
      TRY(models::read_tower_outline(TRY(models::read_model_config(folder))));
  return Processor::read(folder, tower, TRY(text::Tokenizer::load(folder)),
                         TRY(parse_json(overrides)).as_object(), most_tokens);
}

int64_t tokens_for(const Processor& processor, Size size) {
  int64_t tokens = 0;
  for (const ViewPlace& view : must(processor.lay_out(size)).views) tokens += view.tokens();
  return tokens;
}

TEST(Processor, GivesTheTokenCountsThatTransformersGives) {
  for (const char* name : {"seeing-smolvlm", "seeing-qwen3-vl", "seeing-gemma3", "seeing-gemma4",
                           "seeing-gemma4-unified"}) {
    const Processor processor = must(processor_of(name));
    const json::object expected = must(read_json_object(fixture(name) / "expected.json"));
    for (const json::value& each : expected.at("view_tokens").as_array()) {
      const Size size{each.at(0).to_number<int32_t>(), each.at(1).to_number<int32_t>()};
      EXPECT_EQ(tokens_for(processor, size), each.at(2).as_int64()) << name << each;
    }
  }
}

TEST(Processor, NoShapeOutgrowsTheRoomThatWorkersMake) {
  for (const char* limits : {"{}", R"({"min_pixels": 2048})", R"({"max_pixels": 256})"}) {
    const Processor processor = must(processor_of("seeing-qwen3-vl", limits));
    for (int32_t shorter = 1; shorter < 70; ++shorter) {
      for (int32_t longer = shorter; longer <= 200 * shorter; longer += 1 + longer / 16) {
        ASSERT_TRUE(processor.lay_out({longer, shorter})) << longer << " × " << shorter;
      }
    }
  }
}

TEST(Processor, OverridesAreHonouredOrRefusedByName) {
  EXPECT_EQ(tokens_for(must(processor_of("seeing-smolvlm", R"({"do_image_splitting": false})")),
                       {90, 90}),
            16);
  EXPECT_EQ(tokens_for(must(processor_of("seeing-qwen3-vl", R"({"max_pixels": 576, "fps": 2})")),
                       {90, 90}),
            9);
  EXPECT_TRUE(
      fails_with(processor_of("seeing-qwen3-vl", R"({"do_center_crop": true})"), "do_center_crop"));
  EXPECT_TRUE(
      fails_with(processor_of("seeing-gemma3", R"({"do_pan_and_scan": true})"), "do_pan_and_scan"));
  EXPECT_TRUE(fails_with(processor_of("seeing-gemma3", R"({"size": {"height": 80, "width": 80}})"),
                         "image_size"));
  EXPECT_TRUE(fails_with(must(processor_of("seeing-qwen3-vl")).lay_out({402, 2}), "200 times"));
  EXPECT_TRUE(
      fails_with(must(processor_of("seeing-gemma4", "{}", 32)).lay_out({9, 9}), "room for 32"));
}

}  // namespace
}  // namespace relight::pictures
