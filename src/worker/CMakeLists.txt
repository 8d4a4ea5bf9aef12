relight_library(worker USES models ipc)
