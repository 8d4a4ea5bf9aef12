relight_test(replay
  SOURCES script_test.cpp
  USES replay
  LIBRARIES relight_simulator)
