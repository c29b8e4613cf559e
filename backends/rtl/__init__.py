"""Casts and recipes as combinational SystemVerilog, in integers only.

text.py has `SvFile`, one file, and `SvModule`. Functions stand at the top of the file, and only those that a
module reaches are written. float32.sv has the fixed ones; floats.py and casts.py make the others.

An operation's `sv_model` fills in `rq_model`, whose ports are the set's hex files. It is built of the small
modules below, which can be instantiated alone. Each is in `SvFile.modules`, and has only the inputs that it
uses, so read them from its `inputs`. Statistics, g, A and t are float32; the rest are as in the hex files.

    rq_transform    i_input (all lanes)                       -> o_transformed (all lanes, same type)
    rq_statistics   i_input (all lanes, after any transform)  -> o_amax, o_minimum, o_maximum, o_extreme
    rq_scale        i_amax, i_minimum, i_maximum, i_extreme,  -> o_scale, o_zero_point, o_t if lanes use t
                    i_global, i_tensor_amax; in a search also i_input (all lanes)
    rq_lane         i_input (one lane), i_scale, i_global, i_zero_point, i_random,  -> o_code
                    and where the recipe uses them i_t, i_tensor_amax and the statistics
    rq_lane_extras  as rq_lane                                -> o_flags, o_scaled
    rq_value        i_code, i_scale, i_global, i_zero_point   -> o_value

A cast has rq_lane (i_input, i_random -> o_code) and rq_lane_extras, or rq_value (i_code -> o_value). Every
module is right for every pattern of its inputs: rq_lane takes any scale, and not only its block's own.
"""
