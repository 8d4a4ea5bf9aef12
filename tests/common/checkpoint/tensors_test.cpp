#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "common/base/tensors/small_floats.h"
#include "common/checkpoint/configs/model_config.h"
#include "common/checkpoint/matrices/dequantize.h"
#include "common/checkpoint/matrices/quantize.h"
#include "common/checkpoint/matrices/stored_matrix.h"
#include "common/checkpoint/safetensors.h"
#include "tests/support/checkpoint_copy.h"
#include "worker/models/registry.h"

namespace relight::checkpoint {
namespace {

using models::read_model_config;

Result<std::vector<NamedTensor>> parse(std::string_view file) {
  return parse_safetensors(std::as_bytes(std::span(file)));
}

TEST(Safetensors, TakesScalarsEmptyTensorsMetadataAndAnyAlignment) {
  const std::string file = safetensors_file(
      R"({"__metadata__": {"format": "pt"},
          "scalar": {"dtype": "F32", "shape": [], "data_offsets": [1, 5]},
          "empty": {"dtype": "I64", "shape": [0, 3], "data_offsets": [1, 1]},
          "byte": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}  )",
      std::string("x\0\0\x80\x3f", 5));
  const std::vector<NamedTensor> tensors = must(parse(file));
  ASSERT_EQ(tensors.size(), 3);
  float value = 0;
  to_floats(tensors[2].tensor.dtype, tensors[2].tensor.bytes.data(), {&value, 1});
  EXPECT_EQ(value, 1);
}

TEST(Safetensors, RefusesAHeaderThatDoesNotDescribeItsData) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("dtype": "U8", "shape": [8], "data_offsets": [0, 8])", "cut short"},
      {R"("dtype": "U8", "shape": [2], "data_offsets": [0, 2])", "bytes after"},
      {R"("dtype": "U8", "shape": [2], "data_offsets": [2, 4])", "gap"},
      {R"("dtype": "F32", "shape": [4], "data_offsets": [0, 4])", "do not match"},
      {R"("dtype": "U8", "shape": [4], "data_offsets": [4, 0])", "do not match"},
      {R"("dtype": "U8", "shape": [-4], "data_offsets": [4, 0])", "not a list of counts"},
      {R"("dtype": "F32", "shape": [4611686018427387905], "data_offsets": [0, 4])", "do not match"},
      {R"("dtype": "F8_E5M2", "shape": [4], "data_offsets": [0, 4])", "F8_E5M2"},
  };
  for (const auto& [entry, message] : cases) {
    const std::string file = safetensors_file(fmt::format(R"({{"t": {{{}}}}})", entry), "1234");
    EXPECT_TRUE(fails_with(parse(file), message)) << entry;
  }
  EXPECT_TRUE(fails_with(parse("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"));
  EXPECT_TRUE(fails_with(parse("<!doctype html>"), "not in the safetensors format"));
}

TEST(Safetensors, RefusesAFileCutAnywhere) {
  const std::string file = must(read_file(fixture("gpt2-lora") / "adapter_model.safetensors"));
  ASSERT_TRUE(parse(file));
  for (size_t size = 0; size < file.size(); size += 1 + size / 16) {
    EXPECT_FALSE(parse(std::string_view(file).substr(0, size))) << size;
  }
}

TEST(TensorStore, NamesAMissingShardAndSaysWhatToDoWithoutSafetensors) {
  const CheckpointCopy sharded("llama-biased");
  const std::string shard = must(read_json_object(sharded.path() / "model.safetensors.index.json"))
                                .at("weight_map")
                                .at("model.norm.weight")
                                .as_string()
                                .c_str();
  std::filesystem::remove(sharded.path() / shard);
  EXPECT_TRUE(fails_with(TensorStore::open_folder(sharded.path()), shard + " is missing"));
  sharded.edit("model.safetensors.index.json", R"({"weight_map": {"t": "../elsewhere"}})");
  EXPECT_TRUE(fails_with(TensorStore::open_folder(sharded.path()), "in a file beside it"));

  const TempFolder pickled;
  pickled.write("pytorch_model.bin", "");
  EXPECT_TRUE(fails_with(TensorStore::open_folder(pickled.path()), "save_pretrained"));
}

TEST(StoredMatrix, EveryQuantizedOneHoldsWhatItsMakerDequantizes) {
  int checked = 0;
  for (const auto& folder : std::filesystem::directory_iterator(fixture(""))) {
    const Result<json::object> expected = read_json_object(folder.path() / "expected.json");
    if (!expected || !expected->contains("weights")) continue;
    const ModelConfig config = must(read_model_config(folder.path()));
    TensorStore store = must(TensorStore::open_folder(folder.path()));
    for (const auto& module : expected->at("weights").as_object()) {
      const json::array& fingerprint = module.value().as_array();
      const StoredMatrix matrix{module.key(), fingerprint[0].as_int64(), fingerprint[1].as_int64()};
      const Source source = must(open_matrix(store, config.quantization, matrix,
                                             {{0, matrix.rows}, {0, matrix.columns}}, DType::kF32));
      const std::vector<float> values = read_floats(*source);
      double sum = 0;
      for (size_t i = 0; i < values.size(); ++i) sum += values[i] * std::sin(i);
      // Some makers round what they dequantize to 16 bits.
      EXPECT_NEAR(sum, fingerprint[2].to_number<double>(), 0.08) << folder << " " << matrix.module;
    }
    ++checked;
  }
  EXPECT_GE(checked, 22);
}

TEST(StoredMatrix, AnyWindowOfAnyFormatEqualsThatPartOfTheWhole) {
  std::mt19937 random(1);
  const auto any_range = [&](int64_t size) {
    const int64_t unit = random() % 2 == 0 ? 32 : 1;
    const int64_t begin = random() % size / unit * unit;
    return Range{begin, begin + 1 + static_cast<int64_t>(random() % (size - begin))};
  };
  for (const std::string name : {"gpt2", "fp8-block", "ct-fp8-static", "ct-w8a8",
                                 "ct-w4a16-asymmetric", "gptq-4bit-reordered", "gptq-8bit", "awq",
                                 "auto-round-asymmetric", "ct-mxfp4", "modelopt-nvfp4"}) {
    const ModelConfig config = must(read_model_config(fixture(name)));
    TensorStore store = must(TensorStore::open_folder(fixture(name)));
    const StoredMatrix matrix{
        .module = name == "gpt2" ? "transformer.h.0.mlp.c_proj" : "model.layers.0.mlp.down_proj",
        .rows = config.hidden_size,
        .columns = config.fields().size(name == "gpt2" ? "n_inner" : "intermediate_size"),
        .transposed = name == "gpt2"};
    const auto read = [&](const Window& window) {
      const Source source =
          must(open_matrix(store, config.quantization, matrix, window, DType::kF32));
      const MatrixLayout& layout = source->layout();
      EXPECT_TRUE(layout.groups() <= 1 || layout.group_size % 32 == 0);
      return read_floats(*source);
    };
    const std::vector<float> whole = read({{0, matrix.rows}, {0, matrix.columns}});
    for (int trial = 0; trial < 30; ++trial) {
      const Window window{any_range(matrix.rows), any_range(matrix.columns),
                          trial % 3 == 0 ? 256 : 0};
      std::vector<float> part;
      for (int64_t row = window.rows.begin; row < window.rows.end; ++row) {
        const auto line = whole.begin() + row * matrix.columns;
        part.insert(part.end(), line + window.columns.begin, line + window.columns.end);
      }
      ASSERT_EQ(read(window), part) << name << " in trial " << trial;
    }
  }
}

TEST(StoredMatrix, InterleavedRowsComeInHalvesWithTheirScalesAndBias) {
  for (const std::string name : {"gpt2", "ct-fp8-static", "awq", "modelopt-nvfp4"}) {
    const ModelConfig config = must(read_model_config(fixture(name)));
    TensorStore store = must(TensorStore::open_folder(fixture(name)));
    StoredMatrix matrix{.module = name == "gpt2" ? "transformer.h.0.attn.c_proj"
                                                 : "model.layers.0.self_attn.q_proj",
                        .rows = config.hidden_size,
                        .columns = config.hidden_size,
                        .transposed = name == "gpt2"};
    const bool biased = store.contains(matrix.module + ".bias");
    const auto row = [&](const Source& source, int64_t index) {
      std::vector<float> values = read_floats(*source, index, 1);
      RowBuffer buffer(source->layout(), index + 1);
      source->read(0, index + 1, buffer.rows());
      if (biased) values.push_back(buffer.rows().bias[index]);
      return values;
    };
    const auto open = [&](Range rows) {
      return must(open_matrix(store, config.quantization, matrix, {rows, {0, matrix.columns}},
                              DType::kF32, biased));
    };
    const Source stored = open({0, matrix.rows});
    matrix.interleaved_rows = 8;
    const Source halves = open({3, 14});
    const std::vector<int64_t> places = {6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11};
    for (size_t i = 0; i < places.size(); ++i) {
      EXPECT_EQ(row(halves, i), row(stored, places[i])) << name << " " << i;
    }
  }
}

TEST(StoredMatrix, FollowsTheOrderOfGptqEvenIfTheConfigurationLeavesItOut) {
  const auto read = [](const char* overrides) {
    const ModelConfig config = must(read_model_config(fixture("gptq-4bit-reordered"), overrides));
    TensorStore store = must(TensorStore::open_folder(fixture("gptq-4bit-reordered")));
    return read_floats(
        *must(open_matrix(store, config.quantization, {"model.layers.0.mlp.down_proj", 128, 192},
                          {{0, 128}, {0, 192}}, DType::kF32)));
  };
  EXPECT_EQ(read(R"({"quantization_config": {"quant_method": "gptq", "group_size": 64}})"),
            read(""));
}

class Floats final : public MatrixSource {
 public:
  Floats(std::vector<float> values, int64_t columns)
      : values_(std::move(values)),
        layout_{
            .rows = std::ssize(values_) / columns, .columns = columns, .float_type = DType::kF32} {}

  const MatrixLayout& layout() const override { return layout_; }
  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    std::memcpy(out.values.data(), &values_[first_row * layout_.columns],
                count * layout_.columns * sizeof(float));
  }

 private:
  std::vector<float> values_;
  MatrixLayout layout_;
};

std::vector<float> round_trip(const std::vector<float>& values, int64_t columns, Encoding encoding,
                              int32_t lean_bits = 0) {
  return read_floats(
      *quantized_at_load(std::make_unique<Floats>(values, columns), encoding, {lean_bits}));
}

double squared_error(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return sum;
}

// Each group of 32 with its extreme value at the code `extreme_code`, as in Q8_0 and Q4_0.
std::vector<float> rounded_to_nearest(std::vector<float> values, float extreme_code,
                                      float highest) {
  for (size_t first = 0; first < values.size(); first += 32) {
    const std::span<float> group = std::span(values).subspan(first, 32);
    const float extreme = std::ranges::max(group, {}, [](float x) { return std::fabs(x); });
    const float scale = extreme / extreme_code;
    for (float& value : group) {
      value = std::min(std::round(value / scale), highest) * f16_to_float(float_to_f16(scale));
    }
  }
  return values;
}

TEST(QuantizeAtLoad, IsAtLeastAsCloseAsRoundingToNearest) {
  std::mt19937 random(2);
  std::student_t_distribution<float> heavy_tailed(5);
  std::vector<float> values(size_t{64} * 256);
  for (float& value : values) value = 0.02F * heavy_tailed(random);
  EXPECT_LT(squared_error(round_trip(values, 256, Encoding::kInt8), values),
            squared_error(rounded_to_nearest(values, 127, 127), values));
  EXPECT_LT(squared_error(round_trip(values, 256, Encoding::kInt4), values),
            0.95 * squared_error(rounded_to_nearest(values, -8, 7), values));
}

TEST(QuantizeAtLoad, LeanCodesGiveASmallColumnAsManyDigitsAsTheOthers) {
  constexpr size_t kColumns = 256;
  std::mt19937 random(2);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<float> values(128 * kColumns);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = normal(random) / (i % kColumns == 5 ? 4 : 1);
  const auto of_small_column = [](const std::vector<float>& all) {
    std::vector<float> column;
    for (size_t i = 5; i < all.size(); i += kColumns) column.push_back(all[i]);
    return column;
  };
  const std::vector<float> plain = round_trip(values, kColumns, Encoding::kInt4);
  const std::vector<float> lean = round_trip(values, kColumns, Encoding::kInt4, 4);
  EXPECT_LT(squared_error(lean, values), 1.05 * squared_error(plain, values));
  EXPECT_LT(squared_error(of_small_column(lean), of_small_column(values)),
            squared_error(of_small_column(plain), of_small_column(values)) / 8);
  EXPECT_LT(squared_error(round_trip(values, kColumns, Encoding::kInt4, 5), values),
            squared_error(lean, values) / 3.5);
}

TEST(QuantizeAtLoad, KeepsZerosTinyValuesAndAShortLastGroupFinite) {
  std::vector<float> values(size_t{3} * 40);
  std::fill_n(values.begin() + 40, 40, 1e-39F);
  values.back() = -3;
  for (const Encoding encoding : {Encoding::kFp8, Encoding::kInt8, Encoding::kInt4}) {
    EXPECT_LT(squared_error(round_trip(values, 40, encoding), values), 1e-5);
  }
  EXPECT_LT(squared_error(round_trip(values, 40, Encoding::kInt4, 4), values), 1e-5);
}

}  // namespace
}  // namespace relight::checkpoint
