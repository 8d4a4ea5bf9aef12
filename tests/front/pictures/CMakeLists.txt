relight_test(pictures SOURCES fetch_test.cpp pixels_test.cpp processor_test.cpp USES pictures)
