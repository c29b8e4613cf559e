// Written by `refquant vectors`. manifest.json describes the set.
// Each NAME.hex fits `logic [RQ_NAME_WIDTH-1:0] memory [0:RQ_NAME_WORDS-1]`.
/* verilator lint_off UNUSED */
localparam RQ_SCHEME = "e2m3";
localparam RQ_OP = "encode";
localparam RQ_DTYPE = "float32";
localparam int RQ_COUNT = 8;
localparam int RQ_LANES = 3;
localparam int RQ_INPUT_BITS = 32;
localparam int RQ_INPUT_LANES = 3;
localparam int RQ_CODES_BITS = 6;
localparam int RQ_CODES_LANES = 3;
localparam int RQ_FLAGS_BITS = 8;
localparam int RQ_FLAGS_LANES = 3;
localparam int RQ_REVERSE_LANES = 1;
localparam int RQ_ELEMENT_PER_LINE = 1;
localparam int RQ_INPUT_WIDTH = 32;
localparam int RQ_INPUT_WORDS = 24;
localparam int RQ_CODES_WIDTH = 6;
localparam int RQ_CODES_WORDS = 24;
localparam int RQ_FLAGS_WIDTH = 8;
localparam int RQ_FLAGS_WORDS = 24;
/* verilator lint_on UNUSED */
