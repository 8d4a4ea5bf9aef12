relight_library(cli USES http)
