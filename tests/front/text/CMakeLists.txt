relight_test(text
  SOURCES chat_template_test.cpp grammar_test.cpp schema_test.cpp 
          reply_format_test.cpp reply_grammar_test.cpp reply_parser_test.cpp stop_strings_test.cpp
          mistral_test.cpp tokenizer_test.cpp
  USES text)

relight_fuzzer(constraint SOURCES constraint_fuzzer.cpp USES text)
relight_fuzzer(reply_parser SOURCES reply_parser_fuzzer.cpp USES text)
