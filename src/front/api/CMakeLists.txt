find_package(OpenSSL 3 REQUIRED GLOBAL)

relight_library(api
  SOURCES ids.cpp journal.cpp routes.cpp service.cpp teams.cpp
          reading/constraint_fields.cpp reading/content.cpp reading/conversation.cpp
          reading/fields.cpp reading/reply_plan.cpp reading/request_fields.cpp
          reading/tool_list.cpp
          writing/choice_parser.cpp writing/generation.cpp writing/json_text.cpp
          writing/logprobs.cpp writing/parts_writer.cpp
          openai/chat.cpp openai/choices_writer.cpp openai/completions.cpp
          openai/models.cpp
          pooling/classify.cpp pooling/inputs.cpp pooling/score.cpp pooling/vectors.cpp
          responses/background.cpp responses/custom_input.cpp responses/items.cpp
          responses/responses.cpp responses/responses_writer.cpp responses/retrieval.cpp
          responses/store.cpp responses/tools.cpp
          anthropic/blocks.cpp anthropic/messages.cpp anthropic/messages_writer.cpp
          anthropic/signature.cpp
          vllm/generate.cpp vllm/tokenize.cpp
          operations/openapi.cpp operations/probes.cpp operations/status.cpp
  USES calls engine
  PRIVATE OpenSSL::Crypto)
