tc_layer(core USES tc_specialise tc_plan tc_cuda tc_cpu tc_emulator tc_cache)
