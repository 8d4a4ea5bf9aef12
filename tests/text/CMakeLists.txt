relight_test(text
  SOURCES chat_template_test.cpp stop_strings_test.cpp tokenizer_test.cpp
  USES text)
