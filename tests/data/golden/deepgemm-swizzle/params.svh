// Written by `refquant vectors`. manifest.json describes the set.
// Each NAME.hex fits `logic [RQ_NAME_WIDTH-1:0] memory [0:RQ_NAME_WORDS-1]`.
/* verilator lint_off UNUSED */
localparam RQ_SCHEME = "mxfp4";
localparam RQ_OP = "swizzle";
localparam RQ_DTYPE = "float32";
localparam int RQ_COUNT = 7;
localparam int RQ_LANES = 30;
localparam int RQ_SCALES_BITS = 8;
localparam int RQ_SCALES_LANES = 30;
localparam int RQ_SWIZZLED_BITS = 8;
localparam int RQ_SWIZZLED_LANES = 64;
localparam int RQ_REVERSE_LANES = 0;
localparam int RQ_ELEMENT_PER_LINE = 0;
localparam int RQ_SCALES_WIDTH = 240;
localparam int RQ_SCALES_WORDS = 7;
localparam int RQ_SWIZZLED_WIDTH = 512;
localparam int RQ_SWIZZLED_WORDS = 7;
/* verilator lint_on UNUSED */
