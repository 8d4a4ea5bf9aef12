relight_library(fronts
  SOURCES estate_holder.cpp front_process.cpp lineage.cpp lineage_calls.cpp metrics_ledger.cpp model.cpp
          model_field.cpp reload.cpp roster.cpp suspects.cpp
  USES budget calls keeper threads)
