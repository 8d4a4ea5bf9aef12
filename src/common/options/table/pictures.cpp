#include <utility>

#include "common/options/bindings.h"
#include "common/options/table/table.h"

namespace relight::options {
namespace {

constexpr std::string_view kOnlyPictures = "Relight takes no video or audio.";

// A number, or an object that also has the sizes with which vLLM measures its memory.
Binding count_of_pictures(int32_t& target) {
  Binding binding = integer(target, 0);
  const Binding detailed = fields({{"count", binding},
                                   {"width", no_effect(Shape::kValue)},
                                   {"height", no_effect(Shape::kValue)}});
  binding.assign = [plain = std::move(binding.assign), detailed](const Given& given) {
    return given.value.is_object() ? detailed.assign(given) : plain(given);
  };
  return binding;
}

Binding by_medium(Binding for_pictures) {
  return fields({{"image", std::move(for_pictures)},
                 {"video", no_effect(Shape::kValue, kOnlyPictures)},
                 {"audio", no_effect(Shape::kValue, kOnlyPictures)}});
}

}  // namespace

FlagGroup picture_flags(PictureSettings& s) {
  return {
      "Pictures",
      {
          {"--language-model-only", toggle(s.language_model_only),
           "Loads no vision tower, and refuses pictures."},
          {"--limit-mm-per-prompt", by_medium(count_of_pictures(s.limit_per_prompt)),
           "Under `image`, the most pictures in a prompt: 999 by default. With 0, no tower is "
           "loaded."},
          {"--mm-processor-kwargs", object(s.mm_processor_kwargs),
           "Changes how pictures are sized, such as `max_pixels` or `do_image_splitting`."},
          {"--media-io-kwargs",
           by_medium(unsupported(Shape::kObject, "Transparent pixels are always white.")),
           "Only its keys for video and audio are accepted, and they have no effect."},
          {"--mm-processor-cache-gb", number(s.mm_processor_cache_gb, 0, 1 << 20),
           "The host memory in which each worker keeps what its tower made, beyond room for the "
           "largest picture."},
          {"--max-picture-bytes", integer(s.max_picture_bytes, 1),
           "The largest file of a picture."},
          {"$VLLM_MAX_IMAGE_PIXELS", integer(s.max_pixels, 0),
           "The most pixels in a picture, before it is resized. 0 is no limit."},
          {"--allowed-media-domains", texts(s.allowed_media_domains, "HOST"),
           "Fetches pictures only from these hosts, which may be private. By default, from any "
           "host whose addresses are public."},
          {"--allowed-local-media-path", text(s.allowed_local_media_path, "FOLDER"),
           "Lets `file:` URLs name the files under this folder."},
          {"$VLLM_IMAGE_FETCH_TIMEOUT", seconds(s.fetch_timeout, 0.01),
           "How long fetching one picture may take."},
          {"$VLLM_MEDIA_URL_ALLOW_REDIRECTS", toggle(s.follow_redirects),
           "Follows redirects, each of which is checked as its own URL."},
      }};
}

}  // namespace relight::options
