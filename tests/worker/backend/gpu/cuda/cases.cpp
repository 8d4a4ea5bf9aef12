#include "tests/worker/backend/gpu/cuda/cases.h"

#include <cmath>
#include <deque>

#include "tests/support/results.h"

namespace relight::backend::test {
namespace {

void finish(Rig& rig, const KvShape& kv = {.heads = 1, .kv_heads = 1, .head_size = 16},
            int32_t blocks = Rig::kBlocks) {
  rig.finish({.kv = {kv}}, blocks);
  const std::string card = rig->usage().description;
  EXPECT_TRUE(trials_may_fail || card.find("failed trials") == std::string::npos) << card;
}

RigOptions in_vault(RigOptions options, Vault* vault) {
  options.vault = vault;
  return options;
}

RigOptions for_sequence(int32_t length, bool fp8_cache) {
  RigOptions options = with_rows(length);
  options.config.max_model_len = length;
  options.config.fp8_kv_cache = fp8_cache;
  options.config.memory_budget = int64_t{6} << 30;
  return options;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Backend, Paths, testing::ValuesIn(targets()),
                         [](const auto& info) { return info.param.name; });

LinearCase::LinearCase(const Target& target, const Form& form, int outputs, const Table& rows,
                       Vault* vault)
    : rig_(target, in_vault(with_rows(rows.size()), vault)),
      matrix_(random_, outputs, rows[0].size(), target.dtype, form, /*has_bias=*/true),
      weight_(rig_.load(matrix_)),
      in_(rig_.input(rows)),
      out_(rig_.activations(outputs)) {
  finish(rig_);
}

Table LinearCase::run(int count) {
  return rig_.run(in_, count_up(count), out_, [&] {
    rig_.ops().products.linear(out_, in_.activations, *weight_, Activation::kNone);
  });
}

Table LinearCase::expected(const Table& rows) const {
  return map_rows(rows, [&](const Row& row) { return reference::multiply(matrix_.plain(), row); });
}

MixtureCase::MixtureCase(const Target& target, const Form& form, const Shape& shape)
    : rows_(random_.table(shape.rows, shape.hidden)), rig_(target, with_rows(shape.rows)) {
  Table picks(shape.experts, Row(shape.hidden));
  std::deque<TestMatrix> matrices;
  std::vector<const MatrixSource*> ups;
  std::vector<const MatrixSource*> downs;
  for (int i = 0; i < shape.experts; ++i) {
    picks[i][i] = 1;
    ups.push_back(
        &matrices.emplace_back(random_, 2 * shape.wide, shape.hidden, target.dtype, form, true));
    plain_.gate_up.push_back(matrices.back().plain());
    downs.push_back(
        &matrices.emplace_back(random_, shape.hidden, shape.wide, target.dtype, form, true));
    plain_.down.push_back(matrices.back().plain());
  }
  const TestMatrix router(picks, target.dtype);
  plain_.router = router.plain();
  experts_ = {.router = {.weight = rig_.load(router), .top_k = shape.top_k},
              .gate_up = rig_.load_experts(ups, WeightUse::kGated),
              .down = rig_.load_experts(downs, WeightUse::kLinear)};
  in_ = rig_.input(rows_);
  finish(rig_);
}

Table MixtureCase::run(int count) {
  return rig_.run(in_, count_up(count), in_.activations,
                  [&] { rig_.ops().experts.mix(in_.activations, in_.activations, experts_); });
}

Table MixtureCase::expected() const {
  return map_rows(rows_, [&](const Row& row) { return reference::mix(plain_, experts_, row); });
}

AttentionCase::AttentionCase(const Target& target, const Attention& attention, int32_t length,
                             bool fp8_cache, int32_t pool_blocks)
    : tolerance_(2 * target.tolerance),
      attention_(attention),
      plain_{.rope = Table(length), .fp8_cache = fp8_cache},
      qkv_(Random(5).table(length, attention.row_width())),
      rig_(target, for_sequence(length, fp8_cache)),
      in_(rig_.input(qkv_)),
      out_(rig_.activations(int64_t{attention.head_size} * attention.heads)),
      blocks_(count_up(length / 16 + 1)) {
  attention_.scale = 1 / std::sqrt(static_cast<float>(attention.head_size));
  attention_.key_scale = 0.5F;
  attention_.value_scale = 2;
  if (attention.window > 0) {
    plain_.sinks = Random(6).row(attention.heads);
    attention_.sinks = rig_.load(plain_.sinks);
  }
  finish(rig_, KvShape::of(attention), pool_blocks);
  for (int32_t& block : blocks_) block = pool_blocks - 1 - 2 * block;
  step(length, length,
       [&] { rig_.ops().attention.rope_and_store_kv(in_.activations, attention_); });
  EXPECT_GT(rig_.progress().device_work, 0);
}

Table AttentionCase::run(int32_t count, int32_t end) {
  step(count, end > 0 ? end : qkv_.size(),
       [&] { rig_.ops().attention.paged_attention(out_, in_.activations, attention_); });
  return rig_.read(out_, count);
}

void AttentionCase::expect_right(std::initializer_list<int32_t> counts) {
  const Table expected = reference::attend(qkv_, attention_, plain_);
  for (const int32_t count : counts) {
    EXPECT_TRUE(is_near(run(count), {expected.end() - count, expected.end()}, tolerance_))
        << count << " rows of " << attention_.heads << " heads of " << attention_.head_size
        << ", window " << attention_.window << ", FP8 " << plain_.fp8_cache;
  }
}

void AttentionCase::expect_damage_to_show() {
  const std::vector<BlockCheck> checks = {{blocks_[0], 16}, {blocks_[1], 16}};
  must(rig_->caches().damage(blocks_[1]));
  EXPECT_EQ(must(rig_->caches().find_damaged(checks)), std::vector{blocks_[1]});
}

void AttentionCase::step(int32_t count, int32_t end, FunctionRef<void()> forward) {
  const SequenceSpan span{.count = count, .first_position = end - count, .blocks = blocks_};
  rig_.step(in_, {.tokens = count_up(count, end - count), .sequences = {&span, 1}}, forward);
}

}  // namespace relight::backend::test
