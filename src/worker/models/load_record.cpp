#include "worker/models/load_record.h"

#include <cstring>
#include <span>
#include <string_view>

#include "common/base/check.h"
#include "common/base/memory/host_memory.h"

namespace relight::models {
namespace {

constexpr const char* kNameInVault = "load record";

// One build writes and reads a record, so values are their own bytes.

template <typename T>
void append_values(std::string& out, std::span<const T> values) {
  out.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

template <typename... T>
void append_each(std::string& out, const T&... values) {
  (append_values(out, std::span(&values, 1)), ...);
}

template <typename T>
void take_values(std::string_view& in, std::span<T> values) {
  in.remove_prefix(in.copy(reinterpret_cast<char*>(values.data()), values.size_bytes()));
}

template <typename... T>
void take_each(std::string_view& in, T&... values) {
  (take_values(in, std::span(&values, 1)), ...);
}

template <typename List>
void append_list(std::string& out, const List& list) {
  append_each(out, list.size());
  append_values(out, std::span(list));
}

template <typename List>
List take_list(std::string_view& in) {
  size_t size = 0;
  take_each(in, size);
  List list(size, {});
  take_values(in, std::span(list));
  return list;
}

class PackedEarlier final : public MatrixSource {
 public:
  explicit PackedEarlier(std::string_view& in) {
    auto& [rows, columns, encoding, float_type, group_size, zero_points, bias, lean, order] =
        layout_;
    take_each(in, rows, columns, encoding, float_type, group_size, zero_points, bias, lean);
    order = take_list<std::vector<int32_t>>(in);
  }

  static void describe(std::string& out, const MatrixLayout& layout) {
    const auto& [rows, columns, encoding, float_type, group_size, zero_points, bias, lean, order] =
        layout;
    append_each(out, rows, columns, encoding, float_type, group_size, zero_points, bias, lean);
    append_list(out, order);
  }

  const MatrixLayout& layout() const override { return layout_; }
  void read(int64_t /*first_row*/, int64_t /*count*/, const MatrixRows& /*out*/) const override {
    RELIGHT_CHECK(false);
  }

 private:
  MatrixLayout layout_;
};

}  // namespace

Result<LoadRecord> LoadRecord::open(Vault& vault) {
  LoadRecord record;
  const int fd = TRY(vault.find(kNameInVault));
  if (fd < 0) return record;
  const Mapping mapping = TRY(Mapping::of(fd, Access::kReadOnly));
  std::string_view in(reinterpret_cast<const char*>(mapping.bytes().data()),
                      mapping.bytes().size());
  while (!in.empty()) {
    std::string& answer = record.answers_[take_list<std::string>(in)];
    answer = take_list<std::string>(in);
  }
  record.is_complete_ = true;
  return record;
}

Result<void> LoadRecord::keep_in(Vault& vault) const {
  std::string all;
  for (const auto& [question, answer] : answers_) {
    append_list(all, question);
    append_list(all, answer);
  }
  UniqueFd fd = TRY(create_shared_memory(kNameInVault, all.size()));
  const Mapping mapping = TRY(Mapping::of(fd.get(), Access::kReadWrite));
  std::memcpy(mapping.bytes().data(), all.data(), all.size());
  return vault.keep(kNameInVault, std::move(fd));
}

Result<float> LoadRecord::number(const std::string& question, FunctionRef<Result<float>()> find) {
  float value = 0;
  if (is_complete_) {
    std::string_view in = answers_.at(question);
    take_each(in, value);
  } else {
    value = TRY(find());
    append_each(answers_[question] = "", value);
  }
  return value;
}

Result<std::vector<float>> LoadRecord::numbers(const std::string& question,
                                               FunctionRef<Result<std::vector<float>>()> find) {
  if (is_complete_) {
    std::string_view in = answers_.at(question);
    return take_list<std::vector<float>>(in);
  }
  std::vector<float> values = TRY(find());
  append_list(answers_[question] = "", values);
  return values;
}

Result<checkpoint::Source> LoadRecord::source(const std::string& question,
                                              FunctionRef<Result<checkpoint::Source>()> find) {
  Sources found = TRY(sources(question, [&]() -> Result<Sources> {
    Sources one;
    one.push_back(TRY(find()));
    return one;
  }));
  return std::move(found[0]);
}

Result<LoadRecord::Sources> LoadRecord::sources(const std::string& question,
                                                FunctionRef<Result<Sources>()> find) {
  Sources found;
  if (is_complete_) {
    for (std::string_view in = answers_.at(question); !in.empty();) {
      found.push_back(std::make_unique<PackedEarlier>(in));
    }
  } else {
    found = TRY(find());
    std::string& answer = answers_[question] = "";
    for (const checkpoint::Source& source : found)
      PackedEarlier::describe(answer, source->layout());
  }
  return found;
}

}  // namespace relight::models
