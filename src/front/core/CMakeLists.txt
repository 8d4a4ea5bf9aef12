relight_library(core
  SOURCES
    commit.cpp footprint.cpp planner.cpp replica.cpp roster.cpp scheduler.cpp
    step_builder.cpp
    cache/block_hash.cpp cache/block_labels.cpp cache/block_pool.cpp cache/kv_cache.cpp
    cache/prefix_index.cpp cache/restoring.cpp cache/sharing.cpp cache/swapping.cpp
    drafts/drafter.cpp drafts/pacer.cpp drafts/pass_costs.cpp drafts/speculator.cpp
    fairness/admitter.cpp fairness/parties.cpp fairness/token_shares.cpp fairness/victims.cpp
    pictures/gallery.cpp pictures/viewing.cpp
    recovery/culprit_search.cpp recovery/load_shedder.cpp recovery/supervisor.cpp
    recovery/triage.cpp
    tiers/copy_queue.cpp tiers/disk_tier.cpp tiers/tiers.cpp
  USES protocol)
relight_hot(relight_core)
