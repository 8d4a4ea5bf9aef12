relight_library(deployment
  SOURCES adapters.cpp deployment.cpp kv_plan.cpp picture_plan.cpp pinning.cpp pooler_flags.cpp
          served_draft.cpp served_model.cpp tier_plan.cpp
  USES core hosts hub models options pictures request)
