# cmake -DCARGO=... -DTARGET_DIR=... -DOUTPUT=... -P build.cmake
#
# Builds the bridge into OUTPUT. Checkouts may share one $CARGO_TARGET_DIR, where cargo would take
# another's build of this crate for ours if ours were older. So an archive is kept under the hash of
# its sources, and only the dependencies are left to cargo's judgement.

if(NOT "$ENV{CARGO_TARGET_DIR}" STREQUAL "")
  get_filename_component(TARGET_DIR "$ENV{CARGO_TARGET_DIR}" ABSOLUTE)
endif()

set(crate ${CMAKE_CURRENT_LIST_DIR})
file(GLOB sources ${crate}/Cargo.* ${crate}/src/*.rs)
set(hashes "")
foreach(source IN LISTS sources)
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash ${hashes})
set(archive ${TARGET_DIR}/relight-text-${hash}.a)

file(LOCK ${TARGET_DIR}/relight-text.lock)
if(NOT EXISTS ${archive})
  set(options --quiet --locked --release --manifest-path ${crate}/Cargo.toml --target-dir ${TARGET_DIR})
  execute_process(COMMAND ${CARGO} clean ${options} --package relight-text COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${CARGO} build ${options} COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME ${TARGET_DIR}/release/librelight_text.a ${archive})
endif()
file(COPY_FILE ${archive} ${OUTPUT})
