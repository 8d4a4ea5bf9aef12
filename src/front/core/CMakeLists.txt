relight_library(core
  SOURCES block_hash.cpp block_pool.cpp commit.cpp culprit_search.cpp drafter.cpp
          fairness/admitter.cpp fairness/parties.cpp fairness/token_shares.cpp fairness/victims.cpp
          footprint.cpp kv_cache.cpp
          load_shedder.cpp planner.cpp replica.cpp roster.cpp scheduler.cpp step_builder.cpp
          supervisor.cpp triage.cpp
  USES protocol)
