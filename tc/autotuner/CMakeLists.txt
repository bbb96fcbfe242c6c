tc_layer(autotuner USES tc_core)
target_link_libraries(tc_autotuner PRIVATE nlohmann_json::nlohmann_json)
