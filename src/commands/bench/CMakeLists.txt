relight_library(bench
  SOURCES load.cpp load_report.cpp offline.cpp random_text.cpp report.cpp roofline.cpp
          roofline_report.cpp samples.cpp serve.cpp serve_settings.cpp step_profiles.cpp
          workload.cpp
  USES client cpu engine hub options text worker)
