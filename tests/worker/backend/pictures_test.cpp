// What the seam does for pictures.

#include <algorithm>
#include <cmath>

#include "tests/worker/backend/rig.h"

namespace relight::backend::test {
namespace {

constexpr int32_t kPromptRows = 44;

RigOptions taking_views() {
  RigOptions options;
  options.config.takes_views = true;
  return options;
}

Row end_to_end(const Table& rows) {
  Row all;
  for (const Row& row : rows) all.insert(all.end(), row.begin(), row.end());
  return all;
}

TEST_P(Operations, ViewsReplaceTheirRowsOrAreAddedToThem) {
  constexpr int32_t kWidth = 37;
  const Table text = random.table(12, kWidth);
  const Table seen = random.table(12, kWidth);  // Two levels of six tokens.
  const Row values = end_to_end(seen);
  const ViewSpan views[] = {{.place = {0, 1, 2}}, {.place = {4, 3, 2}, .values = values.data()}};
  const std::vector<int32_t> blocks = count_up(3);
  // One starts inside the second view, and one ends there.
  const SequenceSpan sequences[] = {
      {.slot = 0, .count = 5, .first_position = 7, .blocks = blocks, .views = views},
      {.slot = 1, .first_row = 5, .count = 3, .blocks = blocks},
      {.slot = 2,
       .first_row = 8,
       .count = 4,
       .first_position = 2,
       .blocks = blocks,
       .views = views}};
  Table expected = text;
  for (const auto& [row, token] : {std::pair{0, 3}, {1, 4}, {2, 5}, {10, 0}, {11, 1}}) {
    expected[row] = reference::add(seen[token], seen[6 + token]);
  }

  Rig rig(target(), taking_views());
  const Input in = rig.input(text);
  rig.finish();
  Row read(text.size() * kWidth);
  rig.step(in, {.tokens = count_up(12), .sequences = sequences, .allow_graphs = false}, [&] {
    rig.ops().pictures.put_views(in.activations, 0, /*adds=*/false);
    rig.ops().pictures.put_views(in.activations, 1, /*adds=*/true);
    rig.ops().pictures.read_rows(read, in.activations);
  });
  const Table actual = rig.read(in.activations, 12);
  EXPECT_TRUE(is_near(actual, expected, tolerance()));
  EXPECT_EQ(read, end_to_end(actual));
}

TEST_P(Operations, ClampWritesPartOfARow) {
  const Table wide = random.table(3, 330);
  const Table narrow = random.table(3, 301);
  for (const bool then_gelu : {false, true}) {
    Table expected = wide;
    for (size_t i = 0; i < narrow.size(); ++i) {
      Row row = narrow[i];
      for (float& value : row) value = std::clamp(value, -0.5F, 0.75F);
      if (then_gelu) row = reference::activate(row, Activation::kGeluTanh);
      std::ranges::copy(row, expected[i].begin() + 11);
    }
    Rig rig(target(), taking_views());
    const Input out = rig.input(wide);
    const Input in = rig.input(narrow);
    rig.finish();
    const Table actual = rig.run(out, count_up(3), out.activations, [&] {
      rig.ops().rows.embed(in.activations, in.residual, *in.table, 1);
      rig.ops().pictures.clamp(out.activations, in.activations, {-0.5F, 0.75F, 11, then_gelu});
    });
    EXPECT_TRUE(is_near(actual, expected, tolerance()));
  }
}

TEST(Coordinates, AViewTakesUpItsLongerSide) {
  const ViewSpan views[] = {{.place = {2, 3, 2}, .origin = 2}, {.place = {9, 1, 2}, .origin = 6}};
  const std::vector<Coordinates> expected = {{0, 0, 0}, {1, 1, 1}, {2, 2, 2}, {2, 2, 3},
                                             {2, 2, 4}, {2, 3, 2}, {2, 3, 3}, {2, 3, 4},
                                             {5, 5, 5}, {6, 6, 6}, {6, 7, 6}, {8, 8, 8}};
  for (int32_t position = 0; position < std::ssize(expected); ++position) {
    EXPECT_EQ(coordinates_of(views, position), expected[position]) << position;
  }
}

// The second view is longer than the window, and the cut is inside it, as after a prefix hit.
TEST_P(Operations, ViewsTurnByTheirCoordinatesAndAreSeenWhole) {
  const ViewSpan views[] = {{.place = {3, 2, 3}, .origin = 3}, {.place = {12, 7, 4}, .origin = 9}};
  const Row axes = {0, 1, 2, 0, 1, 2, 1, 0};
  const Table table = random.table(1024, 16);
  for (const int32_t window : {0, 9}) {
    Attention attention{.heads = 2,
                        .kv_heads = 1,
                        .head_size = 64,
                        .scale = 0.0625F,
                        .window = window,
                        .rope = {.dimensions = 16},
                        .sees_ahead = true};
    reference::AttentionWeights weights;
    for (int32_t position = 0; position < kPromptRows; ++position) {
      Row& angles = weights.rope.emplace_back(16);
      for (size_t i = 0; i < 16; ++i) {
        angles[i] = table[coordinates_of(views, position)[static_cast<size_t>(axes[i % 8])]][i];
      }
      const ViewSpan* view = view_at(views, position);
      weights.ends_of_sight.push_back(view != nullptr ? view->place.end() : position + 1);
    }
    const Table qkv = random.table(kPromptRows, attention.row_width());
    const Table expected = reference::attend(qkv, attention, weights);

    Rig rig(target(), taking_views());
    attention.rope.table = rig.load(end_to_end(table));
    attention.rope.axes = rig.load(axes);
    const Input in = rig.input(qkv);
    const Activations out = rig.activations(128);
    rig.finish({.kv = {KvShape::of(attention)}});
    const std::vector<int32_t> blocks = count_up(3);
    const auto run_from = [&](int32_t first) {
      const int32_t count = kPromptRows - first;
      const SequenceSpan span{
          .count = count, .first_position = first, .blocks = blocks, .views = views};
      rig.step(in,
               {.tokens = count_up(count, first), .sequences = {&span, 1}, .allow_graphs = false},
               [&] {
                 rig.ops().attention.rope_and_store_kv(in.activations, attention);
                 rig.ops().attention.paged_attention(out, in.activations, attention);
               });
      return rig.read(out, count);
    };
    for (const int32_t first : {0, 16, 38}) {
      EXPECT_TRUE(
          is_near(run_from(first), {expected.begin() + first, expected.end()}, 2 * tolerance()))
          << "a window of " << window << ", from " << first;
    }
  }
}

}  // namespace
}  // namespace relight::backend::test
