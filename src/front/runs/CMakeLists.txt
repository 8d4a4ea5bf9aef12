relight_library(runs
  SOURCES beam_lane.cpp beam_search.cpp choice_lane.cpp choice_meter.cpp delta_writer.cpp
          mask_maker.cpp run.cpp runs.cpp
  USES fleet)
