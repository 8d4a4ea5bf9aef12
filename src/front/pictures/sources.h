#pragma once

// Where a picture's file comes from.

#include <string>
#include <string_view>

#include "front/pictures/fetcher.h"

namespace relight::pictures {

// It holds the file itself, so reading it waits for nothing.
bool is_data_url(std::string_view url);
Result<std::string> read_data_url(std::string_view url, const options::PictureSettings& settings);

// Of any other URL: http, https or file.
Result<std::string> read_url(const std::string& url, const options::PictureSettings& settings,
                             const Fetcher& fetcher, Meter meter);

}  // namespace relight::pictures
