find_package(OpenSSL 3 REQUIRED GLOBAL)

relight_library(api
  SOURCES anthropic.cpp anthropic_writer.cpp chat.cpp choice_parser.cpp choices_writer.cpp
          completions.cpp constraint_fields.cpp conversation.cpp embeddings.cpp errors.cpp fields.cpp
          generate.cpp generation.cpp ids.cpp json_text.cpp logprobs.cpp models.cpp openapi.cpp
          parts_writer.cpp probes.cpp request_fields.cpp responses.cpp responses_writer.cpp routes.cpp
          service.cpp status.cpp tokenize.cpp
  USES engine status_page
  PRIVATE OpenSSL::Crypto)
