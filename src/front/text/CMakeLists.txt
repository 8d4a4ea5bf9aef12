find_program(CARGO cargo HINTS $ENV{HOME}/.cargo/bin REQUIRED)
file(GLOB bridge_sources CONFIGURE_DEPENDS bridge/Cargo.* bridge/src/*.rs)
set(bridge_archive ${CMAKE_CURRENT_BINARY_DIR}/librelight_bridge.a)
add_custom_command(
  OUTPUT ${bridge_archive}
  COMMAND ${CMAKE_COMMAND} -DCARGO=${CARGO} -DTARGET_DIR=${PROJECT_BINARY_DIR}/cargo
          -DOUTPUT=${bridge_archive} -P ${CMAKE_CURRENT_SOURCE_DIR}/bridge/build.cmake
  DEPENDS ${bridge_sources}
  COMMENT "Building the Rust bridge (a few minutes the first time)"
  VERBATIM)
add_custom_target(relight_bridge_archive DEPENDS ${bridge_archive})

add_library(relight_bridge STATIC IMPORTED GLOBAL)
set_target_properties(relight_bridge PROPERTIES IMPORTED_LOCATION ${bridge_archive})
target_link_libraries(relight_bridge INTERFACE Threads::Threads ${CMAKE_DL_LIBS} m)
# The archive keeps each crate in a few large objects, most of whose functions go unused.
target_link_options(relight_bridge INTERFACE LINKER:--gc-sections)
add_dependencies(relight_bridge relight_bridge_archive)

relight_library(text
  SOURCES chat_template.cpp detokenizer.cpp grammar.cpp json_source.cpp
          reply_format.cpp reply_parser.cpp stop_strings.cpp tokenizer.cpp
          tokenizer_files.cpp
          grammars/gbnf.cpp grammars/lark.cpp grammars/markers.cpp grammars/reasons.cpp
          grammars/replies.cpp
          grammars/lower.cpp grammars/structural_tag.cpp grammars/trial.cpp
          grammars/schema/document.cpp grammars/schema/expander.cpp grammars/schema/formats.cpp
          grammars/schema/keys.cpp grammars/schema/keywords.cpp grammars/schema/numbers.cpp
          grammars/schema/rules.cpp grammars/schema/shape.cpp grammars/schema/strings.cpp
          grammars/schema/notation.cpp grammars/schema/writer.cpp
          mistral/files.cpp mistral/prompts.cpp
          parsers/call_reader.cpp parsers/calls.cpp parsers/formats.cpp parsers/json_readers.cpp
          parsers/literals.cpp parsers/markup.cpp parsers/messages.cpp parsers/parameter_types.cpp
          parsers/reasoning.cpp parsers/scanning.cpp parsers/tagged_reader.cpp parsers/value_end.cpp
          templates/conversation.cpp templates/jinja.cpp templates/regrouping.cpp
          templates/template_files.cpp templates/traits.cpp templates/turns.cpp
          templates/typescript_tools.cpp
          vocabularies/plain.cpp vocabularies/ranked.cpp vocabularies/sentencepiece.cpp
  USES base
  PRIVATE relight_bridge)
