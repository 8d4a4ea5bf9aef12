#include "common/client/event_stream.h"

#include <utility>

namespace relight::client {

Result<void> EventStream::feed(std::string_view piece,
                               FunctionRef<Result<void>(std::string_view)> on_event) {
  for (size_t end = piece.find('\n'); end != std::string_view::npos; end = piece.find('\n')) {
    std::string line = std::exchange(line_, {}).append(piece.substr(0, end));
    piece.remove_prefix(end + 1);
    if (line.ends_with('\r')) line.pop_back();

    if (line.starts_with("data:")) {
      data_.append(line, line.starts_with("data: ") ? 6 : 5).push_back('\n');
    } else if (line.empty() && !data_.empty()) {
      data_.pop_back();
      TRY(on_event(std::exchange(data_, {})));
    }
  }
  line_ += piece;
  return {};
}

}  // namespace relight::client
