#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "common/base/function_ref.h"
#include "front/core/pictures/view.h"
#include "front/intake/prompt_encoder.h"
#include "front/pictures/fetcher.h"
#include "front/pictures/processor.h"

namespace relight::engine {

// Takes a request's pictures from their URLs to its prompt's views. It may be used from any thread.
class PictureIntake {
 public:
  // A prompt whose pictures have been measured, and not decoded.
  struct Shown {
    struct Picture {
      size_t index = 0;         // Among the request's.
      std::string decoded_url;  // If it is a data: URL.
      pictures::Size size;
      pictures::Layout layout;

      std::string_view file(const Request& request) const {
        return decoded_url.empty() ? request.pictures[index].file : decoded_url;
      }
    };

    EncodedPrompt prompt;
    std::vector<Picture> pictures;  // In the prompt's order.
    Charge charge;
  };

  PictureIntake(const options::PictureSettings& settings, const ServedModel& model,
                const PromptEncoder& encoder, const Budget& budget)
      : settings_(settings), model_(model), encoder_(encoder), budget_(budget) {}

  // Moves the URLs of a chat's pictures to `request.pictures`, and refuses pictures where none can
  // be taken. It is quick.
  Result<void> gather(Request& request) const;

  static bool needs_fetching(const Request& request);
  // Reads the files that are not in the request itself, for as long as it `is_wanted`. It blocks.
  Result<void> fetch(Request& request, Charge& charge, FunctionRef<bool()> is_wanted) const;

  // Without `room`, the prompt may have any length.
  Result<Shown> show(const Request& request, const PromptRoom* room) const;
  // Decodes them. The views' pixels go on `charge`, and their keys depend on `salt`.
  Result<std::vector<core::View>> make_views(const Request& request, const Shown& shown,
                                             const std::string& salt, Charge& charge) const;

 private:
  Result<Shown::Picture> measure(const Request& request, size_t index, Charge& charge) const;
  Result<EncodedPrompt> write_prompt(const Request& request, Shown& shown) const;
  Result<std::string> render(text::Chat chat, Shown& shown) const;
  Result<void> spell_out_views(const Request& request, Shown& shown) const;
  int64_t bytes_to_process(const Shown::Picture& picture) const;
  Result<std::vector<pictures::Pixels>> process(const Shown::Picture& picture,
                                                std::string_view file) const;

  const options::PictureSettings& settings_;
  const ServedModel& model_;
  const PromptEncoder& encoder_;
  const Budget& budget_;
  pictures::Fetcher fetcher_{settings_};
  mutable std::mutex large_picture_;
};

}  // namespace relight::engine
