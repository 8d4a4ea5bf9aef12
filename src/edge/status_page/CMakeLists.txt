# The page is one document, so that it works under any --root-path and needs one route.
set(parts index.html page.css words.js server.js history.js plots.js faults.js overview.js
          prompt.js page.js uplot/uPlot.min.css uplot/uPlot.iife.min.js)
foreach(part IN LISTS parts)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${part})
  file(READ page/${part} ${part})
endforeach()
string(CONFIGURE "${index.html}" page @ONLY)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"relight(@page@)relight\"\n" @ONLY)

relight_library(status_page
  SOURCES chronicle.cpp earlier_faults.cpp fault_list.cpp samples.cpp status_page.cpp
  USES base)
target_include_directories(relight_status_page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
