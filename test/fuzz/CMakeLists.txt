# Every build compiles all of this, but only one with libFuzzer can link the fuzzer.
add_library(fuzz_targets STATIC files.cc programs.cc ${PROJECT_SOURCE_DIR}/tc/cli/cache_listing.cc
            ${PROJECT_SOURCE_DIR}/tc/cli/npy.cc)
target_link_libraries(fuzz_targets PUBLIC tc_gradient tc_report)
target_precompile_headers(fuzz_targets REUSE_FROM tc_standard_headers)

add_library(fuzz_engine OBJECT fuzzer.cc mutators.cc)
target_link_libraries(fuzz_engine PUBLIC fuzz_targets)
target_precompile_headers(fuzz_engine REUSE_FROM tc_standard_headers)
if(TC_SANITIZE MATCHES "fuzzer")
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzz_engine -fsanitize=fuzzer)
endif()

add_executable(fuzz_test targets_test.cc)
target_link_libraries(fuzz_test PRIVATE fuzz_targets GTest::gmock GTest::gtest_main)
target_precompile_headers(fuzz_test REUSE_FROM tc_test_headers)
add_test(NAME fuzz COMMAND fuzz_test)
add_dependencies(test_programs fuzz_test)
set_property(SOURCE targets_test.cc PROPERTY COMPILE_DEFINITIONS TC_ROOT="${PROJECT_SOURCE_DIR}")
