#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/json.h"
#include "common/base/views.h"
#include "common/protocol/pictures.h"
#include "front/pictures/pixels.h"
#include "front/text/chat.h"
#include "front/text/tokenizer.h"
#include "worker/models/towers/tower.h"

namespace relight::checkpoint {
class Fields;
}

namespace relight::pictures {

// What becomes of a picture of some size. It is resized to each of `steps` in turn. Its views are
// then its tiles, line by line, and last the whole of it.
struct Layout {
  std::vector<Size> steps;
  Size tiles;  // How many, which may be none.
  Size whole;

  std::vector<ViewPlace> views;  // Their `first` is for the prompt to say.
  std::string text;              // Replaces the picture's mark. It has one token for each view.
};

// Sizes and cuts pictures as the model's processor does in transformers. It may be used from any
// thread.
class Processor {
 public:
  static bool is_configured_in(const Folder& folder);
  // `overrides` are --mm-processor-kwargs. No view may have more than `most_tokens`.
  static Result<Processor> read(const Folder& folder, const models::TowerOutline& tower,
                                const text::Tokenizer& tokenizer, const json::object& overrides,
                                int32_t most_tokens);

  const TowerShape& tower() const { return tower_; }
  const protocol::TowerConfig& for_workers() const { return for_workers_; }
  const text::PictureMarks& marks() const { return marks_; }
  // What stands for a view's tokens.
  const std::string& view_text() const { return view_text_; }
  Token view_token() const { return view_token_; }

  Result<Layout> lay_out(Size size) const;
  // The most memory that `cut` takes while it runs.
  int64_t bytes_to_cut(Size size, const Layout& layout) const;
  // The pixels of each view.
  Result<std::vector<Pixels>> cut(Pixels pixels, const Layout& layout) const;

 private:
  Processor(const models::TowerOutline& tower) : kind_(tower.processor), tower_(tower.shape) {}

  // Each returns the most tokens that a view can have.
  int64_t read_idefics(const checkpoint::Fields& fields);
  int64_t read_gemma3(const checkpoint::Fields& fields);
  int64_t read_gemma4(const checkpoint::Fields& fields);
  int64_t read_qwen(const checkpoint::Fields& fields);
  void read_colours(const checkpoint::Fields& fields);
  void check_square(const checkpoint::Fields& fields, std::string_view key) const;

  Layout lay_out_tiles(Size size) const;
  Size fit_gemma4(Size size) const;
  Result<Size> fit_qwen(Size size) const;

  models::Processor kind_;
  TowerShape tower_;
  protocol::TowerConfig for_workers_;
  text::PictureMarks marks_;
  std::string view_text_;
  Token view_token_ = kNoToken;
  std::string whole_text_;  // For a picture that is one view.

  Filter filter_ = Filter::kBicubic;
  int32_t square_ = 0;        // For a tower that takes one size.
  int32_t longest_edge_ = 0;  // Of a picture that is cut into tiles.
  bool cuts_tiles_ = false;
  int64_t fewest_pixels_ = 0;  // For a tower that takes any shape.
  int64_t most_pixels_ = 0;
};

}  // namespace relight::pictures
