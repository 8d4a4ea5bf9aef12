relight_library(models USES backend checkpoint)
