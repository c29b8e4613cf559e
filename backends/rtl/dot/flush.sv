// Under flush, an operand below 2^emin becomes +0, and sets no flag [7.3].
function automatic number_t flushed(input number_t x, input place_t emin);
  flushed = !has(x, NAN | INFINITE) && log2_of(x) < emin ? {PLUS_ZERO, 1'b0, place_of(x), {SIZE_BITS{1'b0}}} : x;
endfunction
