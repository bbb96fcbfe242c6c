tc_layer(api USES tc_autotuner dlpack ${CMAKE_DL_LIBS})

# The library that users link. It takes the three public layers whole, and of the others what those need.
add_library(tensor_comprehensions SHARED $<TARGET_OBJECTS:tc_api> $<TARGET_OBJECTS:tc_options>
            $<TARGET_OBJECTS:tc_cache>)
target_link_libraries(tensor_comprehensions PRIVATE tc_api PUBLIC $<BUILD_INTERFACE:dlpack>)
target_include_directories(tensor_comprehensions INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_features(tensor_comprehensions INTERFACE cxx_std_20)
target_link_options(tensor_comprehensions PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT TC_SANITIZE)  # whose run-time library comes with the program
  target_link_options(tensor_comprehensions PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(tensor_comprehensions PROPERTIES LINKER_LANGUAGE CXX EXPORT_NAME TensorComprehensions
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(tensor_comprehensions tensorc)  # the tuner's worker
add_library(TensorComprehensions::TensorComprehensions ALIAS tensor_comprehensions)
