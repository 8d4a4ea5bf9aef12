relight_library(engine USES core ipc text checkpoint hub options)
