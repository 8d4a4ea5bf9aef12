relight_library(api USES engine)
