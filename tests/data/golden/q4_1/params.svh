// Written by `refquant vectors`. manifest.json describes the set.
// Each NAME.hex fits `logic [RQ_NAME_WIDTH-1:0] memory [0:RQ_NAME_WORDS-1]`.
/* verilator lint_off UNUSED */
localparam RQ_SCHEME = "q4_1@ggml-0.21";
localparam RQ_OP = "quantize";
localparam RQ_DTYPE = "bfloat16";
localparam int RQ_COUNT = 12;
localparam int RQ_LANES = 8;
localparam int RQ_INPUT_BITS = 16;
localparam int RQ_INPUT_LANES = 8;
localparam int RQ_CODES_BITS = 4;
localparam int RQ_CODES_LANES = 8;
localparam int RQ_SCALES_BITS = 16;
localparam int RQ_SCALES_LANES = 1;
localparam int RQ_ZERO_POINTS_BITS = 16;
localparam int RQ_ZERO_POINTS_LANES = 1;
localparam int RQ_AMAX_BITS = 32;
localparam int RQ_AMAX_LANES = 1;
localparam int RQ_MINIMUM_BITS = 32;
localparam int RQ_MINIMUM_LANES = 1;
localparam int RQ_MAXIMUM_BITS = 32;
localparam int RQ_MAXIMUM_LANES = 1;
localparam int RQ_SCALED_BITS = 32;
localparam int RQ_SCALED_LANES = 8;
localparam int RQ_REVERSE_LANES = 0;
localparam int RQ_ELEMENT_PER_LINE = 0;
localparam int RQ_INPUT_WIDTH = 128;
localparam int RQ_INPUT_WORDS = 12;
localparam int RQ_CODES_WIDTH = 32;
localparam int RQ_CODES_WORDS = 12;
localparam int RQ_SCALES_WIDTH = 16;
localparam int RQ_SCALES_WORDS = 12;
localparam int RQ_ZERO_POINTS_WIDTH = 16;
localparam int RQ_ZERO_POINTS_WORDS = 12;
localparam int RQ_AMAX_WIDTH = 32;
localparam int RQ_AMAX_WORDS = 12;
localparam int RQ_MINIMUM_WIDTH = 32;
localparam int RQ_MINIMUM_WORDS = 12;
localparam int RQ_MAXIMUM_WIDTH = 32;
localparam int RQ_MAXIMUM_WORDS = 12;
localparam int RQ_SCALED_WIDTH = 256;
localparam int RQ_SCALED_WORDS = 12;
/* verilator lint_on UNUSED */
