// ---- The window of a fused step [7.5] ----

// E - bits, where E is the largest of the floor and the exponents of c and the terms that are live.
function automatic place_t window_place(input logic [TERMS*NUMBER_BITS-1:0] terms, input number_t c);
  place_t top, exponent;
  top = has(c, LIVE) ? larger(FLOOR, place_of(c) + FRACTION) : FLOOR;
  for (int k = 0; k < TERMS; k++) begin
    exponent = terms[k*NUMBER_BITS+SIZE_BITS+:PLACE_BITS] + TERM_FRACTION;
    top = |(terms[k*NUMBER_BITS+NEGATIVE+1+:11] & LIVE) && exponent > top ? exponent : top;
  end
  window_place = top - WINDOW;
endfunction
