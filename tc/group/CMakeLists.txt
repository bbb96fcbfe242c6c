tc_layer(group USES tc_poly tc_options)
