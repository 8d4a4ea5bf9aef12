# The page is one document, so that it works under any --root-path and needs one route.
set(parts index.html page.css page.js uplot/uPlot.min.css uplot/uPlot.iife.min.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
foreach(part IN LISTS parts)
  file(READ ${part} ${part})
endforeach()
string(CONFIGURE "${index.html}" page @ONLY)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"relight(@page@)relight\"\n" @ONLY)

relight_library(status_page SOURCES status_page.cpp)
target_include_directories(relight_status_page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
