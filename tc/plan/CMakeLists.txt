tc_layer(plan USES tc_map)
