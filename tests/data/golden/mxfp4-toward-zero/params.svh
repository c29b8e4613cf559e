// Written by `refquant vectors`. manifest.json describes the set.
// Each NAME.hex fits `logic [RQ_NAME_WIDTH-1:0] memory [0:RQ_NAME_WORDS-1]`.
/* verilator lint_off UNUSED */
localparam RQ_SCHEME = "mxfp4";
localparam RQ_OP = "quantize";
localparam RQ_DTYPE = "bfloat16";
localparam int RQ_COUNT = 6;
localparam int RQ_LANES = 32;
localparam int RQ_INPUT_BITS = 16;
localparam int RQ_INPUT_LANES = 32;
localparam int RQ_CODES_BITS = 4;
localparam int RQ_CODES_LANES = 32;
localparam int RQ_SCALES_BITS = 8;
localparam int RQ_SCALES_LANES = 1;
localparam int RQ_REVERSE_LANES = 0;
localparam int RQ_ELEMENT_PER_LINE = 0;
localparam int RQ_INPUT_WIDTH = 512;
localparam int RQ_INPUT_WORDS = 6;
localparam int RQ_CODES_WIDTH = 128;
localparam int RQ_CODES_WORDS = 6;
localparam int RQ_SCALES_WIDTH = 8;
localparam int RQ_SCALES_WORDS = 6;
/* verilator lint_on UNUSED */
