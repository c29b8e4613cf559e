num_bits: 4
name: "fc"
axis: [0]
amax: [[1.5], [2.0]]
calib_method: "histogram"
