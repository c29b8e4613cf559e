// Written by `refquant vectors`. manifest.json describes the set.
// Each NAME.hex fits `logic [RQ_NAME_WIDTH-1:0] memory [0:RQ_NAME_WORDS-1]`.
/* verilator lint_off UNUSED */
localparam RQ_SCHEME = "nvfp4";
localparam RQ_OP = "quantize";
localparam RQ_DTYPE = "bfloat16";
localparam int RQ_COUNT = 24;
localparam int RQ_LANES = 16;
localparam int RQ_INPUT_BITS = 16;
localparam int RQ_INPUT_LANES = 16;
localparam int RQ_GLOBAL_BITS = 32;
localparam int RQ_GLOBAL_LANES = 1;
localparam int RQ_CODES_BITS = 4;
localparam int RQ_CODES_LANES = 16;
localparam int RQ_SCALES_BITS = 8;
localparam int RQ_SCALES_LANES = 1;
localparam int RQ_REVERSE_LANES = 0;
localparam int RQ_ELEMENT_PER_LINE = 0;
localparam int RQ_INPUT_WIDTH = 256;
localparam int RQ_INPUT_WORDS = 24;
localparam int RQ_GLOBAL_WIDTH = 32;
localparam int RQ_GLOBAL_WORDS = 24;
localparam int RQ_CODES_WIDTH = 64;
localparam int RQ_CODES_WORDS = 24;
localparam int RQ_SCALES_WIDTH = 8;
localparam int RQ_SCALES_WORDS = 24;
/* verilator lint_on UNUSED */
