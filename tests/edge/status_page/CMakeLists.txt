relight_test(status_page SOURCES chronicle_test.cpp USES status_page)
