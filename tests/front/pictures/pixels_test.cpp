// Every expected pixel is Pillow's or torchvision's. See tests/fixtures/make/picture_files.py.

#include "front/pictures/pixels.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "common/base/base64.h"
#include "common/base/files/file.h"
#include "tests/support/checkpoint_copy.h"

namespace relight::pictures {
namespace {

std::string picture_file(std::string_view name) {
  return must(read_file(fixture("pictures") / name));
}

json::object expected_pictures() {
  return must(read_json_object(fixture("pictures") / "expected.json"));
}

Pixels pixels_in(const json::value& described) {
  const std::string bytes = *from_base64(described.at("rgb").as_string());
  return {{described.at("width").to_number<int32_t>(), described.at("height").to_number<int32_t>()},
          {bytes.begin(), bytes.end()}};
}

Result<Pixels> measure_and_decode(std::string_view file) {
  return decode(file, TRY(measure(file, 1 << 20)));
}

TEST(Pixels, FilesAsPeopleHaveThemReadAsInPillow) {
  const json::object all = expected_pictures();
  ASSERT_EQ(all.at("files").as_object().size(), 29);
  for (const auto& [name, described] : all.at("files").as_object()) {
    const Pixels expected = pixels_in(described);
    const Pixels actual = must(measure_and_decode(picture_file(name)));
    ASSERT_EQ(actual.size, expected.size) << name;
    ASSERT_EQ(actual.bytes.size(), expected.bytes.size()) << name;
    double error = 0;
    for (size_t i = 0; i < actual.bytes.size(); ++i)
      error += std::abs(actual.bytes[i] - expected.bytes[i]);
    // JPEG leaves rounding to the decoder.
    EXPECT_LE(error / actual.bytes.size(), std::string_view(name).ends_with(".jpg") ? 0.5 : 0)
        << name;
  }
}

TEST(Pixels, ResizingGivesTorchvisionsBytes) {
  const json::object all = expected_pictures();
  const Pixels plain = pixels_in(all.at("files").at("plain.png"));
  for (const json::value& described : all.at("resized").as_array()) {
    const Pixels expected = pixels_in(described);
    const auto filter = static_cast<Filter>(described.at("filter").as_int64());
    EXPECT_EQ(must(resize(plain, expected.size, filter)).bytes, expected.bytes)
        << described.at("filter");
  }
}

TEST(Pixels, WhatIsBrokenOrTooLargeIsRefusedWithItsReason) {
  EXPECT_TRUE(fails_with(measure("", 0), "not a PNG, JPEG, WebP or GIF"));
  EXPECT_TRUE(fails_with(measure("<svg></svg>", 0), "not a PNG, JPEG, WebP or GIF"));
  for (const char* name :
       {"plain.png", "plain.jpg", "progressive.jpg", "lossy.webp", "plain.gif"}) {
    const std::string file = picture_file(name);
    EXPECT_TRUE(fails_with(measure(file, 22 * 17 - 1), "it has 22 × 17 pixels")) << name;
    EXPECT_TRUE(fails_with(measure_and_decode(file.substr(0, file.size() - 60)), "broken")) << name;
  }
  // Only the header is read.
  std::string huge = picture_file("plain.gif");
  huge.replace(6, 4, "\xff\xff\xff\xff");
  EXPECT_TRUE(fails_with(measure(huge, 178'956'970), "65535 × 65535"));
}

TEST(Pixels, AMangledFileIsRefusedOrHasTheSizeThatWasMeasured) {
  std::mt19937 random(1);
  const json::object all = expected_pictures();
  for (const auto& entry : all.at("files").as_object()) {
    const std::string whole = picture_file(entry.key());
    for (int round = 0; round < 60; ++round) {
      std::string file = whole;
      file[random() % file.size()] = static_cast<char>(random());
      const Result<Pixels> pixels = measure_and_decode(file);
      if (!pixels) continue;
      ASSERT_EQ(std::ssize(pixels->bytes), 3 * pixels->size.area()) << entry.key();
    }
  }
}

}  // namespace
}  // namespace relight::pictures
