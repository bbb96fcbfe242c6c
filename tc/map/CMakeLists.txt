tc_layer(map USES tc_group tc_kernel)
