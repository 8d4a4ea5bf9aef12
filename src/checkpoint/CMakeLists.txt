relight_library(checkpoint USES base)
