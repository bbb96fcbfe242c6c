tc_layer(cache USES tc_cuda tc_cpu)

# The version in cache keys is a hash of all that decides what a kernel is. Only the one-line version.cc depends on it.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/calibration/*.json)
foreach(layer base lang program poly specialise options group kernel map plan runtime codegen cuda cpu emulator core)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tc/${layer}/*)
  list(FILTER found INCLUDE REGEX "\\.(cc|h|inc|c|cu|cuh)$")
  list(APPEND sources ${found})
endforeach()
file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/version_sources.txt CONTENT "${sources}" @ONLY)
add_custom_command(OUTPUT version.cc
                   COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/version.cmake
                   DEPENDS ${sources} ${CMAKE_CURRENT_BINARY_DIR}/version_sources.txt version.cmake VERBATIM)
target_sources(tc_cache PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/version.cc)
