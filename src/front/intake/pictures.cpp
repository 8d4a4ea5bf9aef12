#include "front/intake/pictures.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "common/base/numeric.h"
#include "front/core/cache/block_hash.h"
#include "front/pictures/sources.h"

namespace relight::engine {
namespace {

// A photograph takes more memory to decode than a request may hold, though only for a moment. So
// that is bounded apart: such pictures take turns, and none may take more than so many budgets.
constexpr int64_t kLargePictureBytes = 64 * kMiB;
constexpr int64_t kBudgetsForLargestPicture = 2;

// The budget's own refusals are whole sentences, and stay as they are unless the size is at fault.
Error about_picture(const Request& request, size_t index, const Error& error) {
  const bool is_clause = error.kind == ErrorKind::kInvalidRequest;
  if (!is_clause && error.kind != ErrorKind::kTooLarge) return error;
  return invalid_request(request.names.prompt, "Picture {} of {} in '{}' cannot be used{} {}{}",
                         index + 1, request.pictures.size(), request.names.prompt,
                         is_clause ? ":" : ".", error.message, is_clause ? "." : "");
}

// OpenAI's chat has it one level down, and Responses does not.
json::string* url_of_part(json::value& part) {
  json::value* url = part.get_object().if_contains("image_url");
  if (url != nullptr && url->is_object()) url = url->get_object().if_contains("url");
  return url != nullptr ? url->if_string() : nullptr;
}

Result<void> gather_from_chat(text::Chat& chat, Request& request) {
  for (json::value& message : chat.messages) {
    json::value* content =
        message.is_object() ? message.get_object().if_contains("content") : nullptr;
    if (content == nullptr || !content->is_array()) continue;
    for (json::value& part : content->get_array()) {
      if (!text::is_picture(part)) continue;
      const json::string* url = url_of_part(part);
      if (url == nullptr) {
        return invalid_request(request.names.prompt, "Picture {} in '{}' has no image_url.url.",
                               request.pictures.size() + 1, request.names.prompt);
      }
      request.pictures.push_back({.url = std::string(*url)});
      part.get_object().erase("image_url");
    }
  }
  return {};
}

// So that text which happens to spell a picture's token stays text.
void break_up(std::string_view token, json::value& value);

void break_up(std::string_view token, json::array& values) {
  for (json::value& value : values) break_up(token, value);
}

void break_up(std::string_view token, json::value& value) {
  constexpr std::string_view kZeroWidthSpace = "\u200b";
  if (value.is_array()) break_up(token, value.get_array());
  if (value.is_object()) {
    for (auto& member : value.get_object()) break_up(token, member.value());
  }
  if (!value.is_string() || value.get_string().find(token) == json::string::npos) return;
  std::string_view rest = value.get_string();
  std::string broken;
  for (size_t at = rest.find(token); at != std::string_view::npos; at = rest.find(token)) {
    broken.append(rest.substr(0, at + 1)).append(kZeroWidthSpace);
    rest.remove_prefix(at + 1);
  }
  value = broken.append(rest);
}

Error miscounted(const Request& request, std::string_view mark, size_t marks) {
  return invalid_request(request.names.prompt,
                         "The prompt must have one {} for each picture, but it has {} for {}.",
                         mark, marks, request.pictures.size());
}

// The decoder's work for a token is taken to be that of a usual dense model of its width and depth.
int32_t cost_of_stage(const checkpoint::ModelConfig& model, const TowerShape& tower,
                      int32_t tokens) {
  const double patches = static_cast<double>(tokens) * tower.merge * tower.merge;
  const double stage = patches * (tower.stage_weights + 2 * patches * tower.patch_width);
  const double token = 12.0 * model.layers * model.hidden_size * model.hidden_size;
  return static_cast<int32_t>(std::clamp(std::ceil(stage / token), 1.0, 1e6));
}

ViewKey key_of_view(const pictures::Pixels& pixels, const protocol::TowerConfig& tower,
                    const std::string& salt) {
  core::BlockHash hash;
  for (const std::span<const std::byte> part :
       {std::as_bytes(std::span(salt)), std::as_bytes(std::span(tower.scales)),
        std::as_bytes(std::span(tower.offsets)),
        std::span<const std::byte>(std::as_bytes(std::span(&pixels.size, 1))),
        std::as_bytes(std::span(pixels.bytes))}) {
    hash = core::sip_hash(hash, part);
  }
  return {hash.low, hash.high};
}

}  // namespace

Result<void> PictureIntake::gather(Request& request) const {
  for (Prompt& prompt : request.prompts) {
    if (auto* chat = std::get_if<text::Chat>(&prompt)) TRY(gather_from_chat(*chat, request));
  }
  if (request.pictures.empty()) return {};
  const std::string& field = request.names.prompt;
  if (!model_.processor) {
    return invalid_request(field, "'{}' has a picture, but only text is supported: {}.", field,
                           model_.why_text_only);
  }
  if (request.task != Task::kGenerate || request.prompts.size() != 1) {
    return invalid_request(field, "Pictures are supported only in generating from one prompt.");
  }
  if (std::ssize(request.pictures) > settings_.limit_per_prompt) {
    return invalid_request(
        field, "'{}' has {} pictures, and at most {} are allowed (--limit-mm-per-prompt).", field,
        request.pictures.size(), settings_.limit_per_prompt);
  }
  return {};
}

bool PictureIntake::needs_fetching(const Request& request) {
  return !std::ranges::all_of(request.pictures, pictures::is_data_url, &PictureSource::url);
}

Result<void> PictureIntake::fetch(Request& request, Charge& charge,
                                  FunctionRef<bool()> is_wanted) const {
  for (size_t index = 0; index < request.pictures.size() && is_wanted(); ++index) {
    PictureSource& source = request.pictures[index];
    if (pictures::is_data_url(source.url)) continue;
    Charge arriving(request.account);
    const auto meter = [&](int64_t bytes) { return arriving.add(bytes, "its pictures"); };
    Result<std::string> file = request.account->remember(
        source.url, [&] { return pictures::read_url(source.url, settings_, fetcher_, meter); });
    arriving = {};
    const Result<void> kept = file ? charge.add(std::ssize(*file), "its pictures") : file.error();
    if (!kept) return about_picture(request, index, kept.error());
    source.file = *std::move(file);
  }
  return {};
}

Result<PictureIntake::Shown> PictureIntake::show(const Request& request,
                                                 const PromptRoom* room) const {
  Shown shown{.charge = Charge(request.account)};
  for (size_t index = 0; index < request.pictures.size(); ++index) {
    Result<Shown::Picture> picture = measure(request, index, shown.charge);
    if (!picture) return about_picture(request, index, picture.error());
    shown.pictures.push_back(*std::move(picture));
  }
  shown.prompt = TRY(write_prompt(request, shown));

  int64_t length = std::ssize(shown.prompt.tokens);
  int64_t in_views = 0;
  for (const Shown::Picture& picture : shown.pictures) {
    for (const ViewPlace& view : picture.layout.views) in_views += view.tokens();
    length -= std::ssize(picture.layout.views);
  }
  length += in_views;
  if (room != nullptr) {
    const std::optional<size_t> kept = TRY(truncated_length(request.tokenizing, *room));
    if (std::cmp_greater(length, kept.value_or(room->max_tokens))) {
      return invalid_request(
          room->field,
          "This model's maximum context length is {} tokens. However, the input in '{}' has {} "
          "tokens, of which pictures take {}. {}",
          room->context, room->field, length, in_views,
          kept ? "A prompt with pictures is never truncated."
               : "Send fewer pictures, or less text.");
    }
  }
  TRY(shown.charge.add(length * int64_t{sizeof(Token)}, "its pictures"));
  TRY(spell_out_views(request, shown));
  return shown;
}

Result<PictureIntake::Shown::Picture> PictureIntake::measure(const Request& request, size_t index,
                                                             Charge& charge) const {
  const PictureSource& source = request.pictures[index];
  Shown::Picture picture{.index = index};
  if (pictures::is_data_url(source.url)) {
    picture.decoded_url = TRY(pictures::read_data_url(source.url, settings_));
    TRY(charge.add(std::ssize(picture.decoded_url), "its pictures"));
  }
  picture.size = TRY(pictures::measure(picture.file(request), settings_.max_pixels));
  picture.layout = TRY(model_.processor->lay_out(picture.size));
  const int64_t allowed = kBudgetsForLargestPicture * budget_.usage().limit;
  if (const int64_t bytes = bytes_to_process(picture);
      bytes > std::max(allowed, kLargePictureBytes)) {
    return pictures::unusable(
        "its {} × {} pixels would take {} MiB to decode, and --request-memory-bytes allows {}",
        picture.size.width, picture.size.height, bytes / kMiB, allowed / kMiB);
  }
  return picture;
}

// With one token for each view. Text is replaced as text, since the tokenizer may join a picture's
// line breaks to those around it.
Result<EncodedPrompt> PictureIntake::write_prompt(const Request& request, Shown& shown) const {
  const pictures::Processor& processor = *model_.processor;
  const std::string& mark = processor.marks().mark;
  const Prompt& prompt = request.prompts.front();
  if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt)) {
    TRY(encoder_.check_vocabulary(*tokens, request.names.prompt));
    const Token marking = *model_.tokenizer.find(mark);
    const auto marks = static_cast<size_t>(std::ranges::count(*tokens, marking));
    if (marks != shown.pictures.size()) return miscounted(request, mark, marks);
    EncodedPrompt encoded;
    auto picture = shown.pictures.begin();
    for (const Token token : *tokens) {
      const std::vector<Token> more =
          token == marking ? TRY(model_.tokenizer.encode(picture++->layout.text, false))
                           : std::vector{token};
      encoded.tokens.insert(encoded.tokens.end(), more.begin(), more.end());
    }
    return encoded;
  }

  const auto* chat = std::get_if<text::Chat>(&prompt);
  std::string marked = chat != nullptr ? TRY(render(*chat, shown)) : std::get<std::string>(prompt);
  if (const size_t marks = text::count_of(mark, marked); marks != shown.pictures.size()) {
    return miscounted(request, mark, marks);
  }
  std::string written;
  std::string_view rest = marked;
  for (const Shown::Picture& picture : shown.pictures) {
    const size_t at = rest.find(mark);
    written.append(rest.substr(0, at)).append(picture.layout.text);
    rest.remove_prefix(at + mark.size());
  }
  written.append(rest);
  const bool framed = request.tokenizing.add_special_tokens.value_or(chat == nullptr);
  EncodedPrompt encoded = TRY(encoder_.encode(written, {.add_special_tokens = framed}));
  TRY(encoder_.check_vocabulary(encoded.tokens, request.names.prompt));
  encoded.text = std::move(marked);
  return encoded;
}

// Puts the pictures in the order in which the prompt has them.
Result<std::string> PictureIntake::render(text::Chat chat, Shown& shown) const {
  const pictures::Processor& processor = *model_.processor;
  for (json::array* values : {&chat.messages, &chat.tools, &chat.documents}) {
    break_up(processor.marks().mark, *values);
    break_up(processor.view_text(), *values);
  }
  text::IllustratedText rendered = TRY(model_.chat_template.render(chat, processor.marks()));
  std::vector<Shown::Picture> as_sent = std::exchange(shown.pictures, {});
  for (const size_t index : rendered.pictures) shown.pictures.push_back(std::move(as_sent[index]));
  return std::move(rendered.text);
}

Result<void> PictureIntake::spell_out_views(const Request& request, Shown& shown) const {
  const pictures::Processor& processor = *model_.processor;
  std::vector<ViewPlace*> views;
  for (Shown::Picture& picture : shown.pictures) {
    for (ViewPlace& view : picture.layout.views) views.push_back(&view);
  }
  std::vector<Token>& tokens = shown.prompt.tokens;
  if (std::ranges::count(tokens, processor.view_token()) != std::ssize(views)) {
    return invalid_request(request.names.prompt,
                           "Only pictures may put {} in a prompt that has some.",
                           processor.view_text());
  }
  auto view = views.begin();
  for (const Token token : std::exchange(tokens, {})) {
    const bool is_view = token == processor.view_token();
    if (is_view) (*view)->first = static_cast<int32_t>(tokens.size());
    tokens.insert(tokens.end(), is_view ? (*view++)->tokens() : 1, token);
  }
  return {};
}

Result<std::vector<core::View>> PictureIntake::make_views(const Request& request,
                                                          const Shown& shown,
                                                          const std::string& salt,
                                                          Charge& charge) const {
  const pictures::Processor& processor = *model_.processor;
  for (const Shown::Picture& picture : shown.pictures) {
    int64_t bytes = 0;
    for (const ViewPlace& view : picture.layout.views) bytes += processor.tower().pixel_bytes(view);
    const Result<void> charged = charge.add(bytes, "its pictures");
    if (!charged) return about_picture(request, picture.index, charged.error());
  }
  std::vector<core::View> views;
  for (const Shown::Picture& picture : shown.pictures) {
    Result<std::vector<pictures::Pixels>> cuts = process(picture, picture.file(request));
    if (!cuts) return about_picture(request, picture.index, cuts.error());
    for (size_t i = 0; i < cuts->size(); ++i) {
      pictures::Pixels& pixels = (*cuts)[i];
      const ViewPlace& place = picture.layout.views[i];
      views.push_back(
          {.place = place,
           .key = key_of_view(pixels, processor.for_workers(), salt),
           .stage_cost = cost_of_stage(model_.config, processor.tower(), place.tokens()),
           .pixels = std::make_shared<const std::vector<uint8_t>>(std::move(pixels.bytes))});
    }
  }
  return views;
}

int64_t PictureIntake::bytes_to_process(const Shown::Picture& picture) const {
  return std::max(pictures::bytes_to_decode(picture.size),
                  model_.processor->bytes_to_cut(picture.size, picture.layout));
}

Result<std::vector<pictures::Pixels>> PictureIntake::process(const Shown::Picture& picture,
                                                             std::string_view file) const {
  std::unique_lock turn(large_picture_, std::defer_lock);
  if (bytes_to_process(picture) > kLargePictureBytes) turn.lock();
  return model_.processor->cut(TRY(pictures::decode(file, picture.size)), picture.layout);
}

}  // namespace relight::engine
