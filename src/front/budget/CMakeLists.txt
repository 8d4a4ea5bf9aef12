relight_library(budget SOURCES budget.cpp shared_pool.cpp tenant.cpp USES options)
