#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/result.h"
#include "common/base/tensors/stored_tensor.h"

namespace relight::checkpoint {

using Shape = std::vector<int64_t>;

// The tensors of a checkpoint, mapped and not yet read. It notes which are asked for, so that one
// that nothing needs can be reported.
//
// A worker that replaces another may be unable to read the file, so outside a back end's packing
// look only at the values of scalars, vectors, `g_idx` and tensors of at most 4 KiB.
class TensorStore {
 public:
  // A model's weights, in one file or in shards. Mistral's own are read if there are no others, and
  // are given transformers' names.
  static Result<TensorStore> open_folder(const Folder& folder);
  static Result<TensorStore> open_file(const Folder& folder, std::string_view name);

  bool contains(std::string_view name) const { return tensors_.contains(name); }
  // Whether a tensor has this name, or one that continues it after a dot.
  bool contains_module(std::string_view name) const;
  std::vector<std::string> names() const;
  // Whether each head of a module has its two halves interleaved.
  bool has_rotary_pairs(std::string_view module) const;

  Result<StoredTensor> take(std::string_view name);
  Result<StoredTensor> take(std::string_view name, const Shape& shape);
  // Of 16 bits or more.
  Result<StoredTensor> take_floats(std::string_view name, const Shape& shape);
  // Counts all that `contains_module` would find as taken.
  void ignore(std::string_view name);

  Result<void> check_all_taken() const;

  // Unmaps the pages of the files from which tensors were taken since the last call. A fault maps
  // its neighbours too, so sources that each drop their own leave much of a file of small tensors.
  void drop_pages();

  // "The tensor NAME in FILE WHAT."
  Error complain(std::string_view name, std::string_view what) const;

 private:
  struct File {
    std::filesystem::path path;
    MappedBytes all;
    MappedBytes small_tensors;
    bool in_use = false;
  };
  struct Entry {
    StoredTensor tensor;
    size_t file = 0;
    bool taken = false;
  };

  Result<void> add_file(const Folder& folder, std::string_view file);
  Result<void> add_shards(const Folder& folder, std::string_view index_file);

  std::filesystem::path origin_;
  bool is_mistrals_ = false;
  std::vector<File> files_;
  std::map<std::string, Entry, std::less<>> tensors_;
};

bool is_wide_float(DType dtype);
std::string describe(const Shape& shape);

}  // namespace relight::checkpoint
