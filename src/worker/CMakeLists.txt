relight_library(worker
  SOURCES fault_injector.cpp group_communicator.cpp rank_setup.cpp run.cpp sequence.cpp
          shared_memory_communicator.cpp slot_table.cpp step.cpp step_loop.cpp worker.cpp
  USES models ipc)

option(RELIGHT_GLOO "Let a replica span hosts, if Gloo is installed" ON)
find_library(GLOO_LIBRARY gloo)
if(RELIGHT_GLOO AND GLOO_LIBRARY)
  target_sources(relight_worker PRIVATE gloo_communicator.cpp)
  target_link_libraries(relight_worker PRIVATE ${GLOO_LIBRARY})
else()
  target_sources(relight_worker PRIVATE gloo_absent.cpp)
endif()

# The program links once the back end and the models have their sources.
get_target_property(cpu_type relight_cpu TYPE)
get_target_property(models_type relight_models TYPE)
if(cpu_type STREQUAL STATIC_LIBRARY AND models_type STREQUAL STATIC_LIBRARY)
  relight_program(relight-worker SOURCES cpu_main.cpp USES worker cpu)
endif()
