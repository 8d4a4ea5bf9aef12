relight_library(core
  SOURCES cache/block_hash.cpp cache/block_pool.cpp cache/kv_cache.cpp cache/prefix_index.cpp
          cache/sharing.cpp commit.cpp culprit_search.cpp drafter.cpp fairness/admitter.cpp
          fairness/parties.cpp fairness/token_shares.cpp fairness/victims.cpp footprint.cpp
          load_shedder.cpp planner.cpp replica.cpp roster.cpp scheduler.cpp step_builder.cpp
          supervisor.cpp triage.cpp
  USES protocol)
relight_hot(relight_core)
