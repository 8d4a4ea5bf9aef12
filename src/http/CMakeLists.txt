relight_library(http USES api)
