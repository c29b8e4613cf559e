// ---- A sum in fixed point [6.4, 7.5] ----

// chop(x, place), as {status, an integer that counts 2^place}.
function automatic logic [SIZE_BITS+10:0] chopped(input number_t x, input place_t place);
  number_t kept;
  kept = round_at(x, place, TOWARD_ZERO);
  chopped = {status_of(kept), signed_size(kept)};
endfunction

function automatic number_t sum_of(input logic [ADDENDS*(SIZE_BITS+11)-1:0] addends, input place_t place);
  status_t status;
  total_t total;
  status = 0;
  total = 0;
  for (int k = 0; k < ADDENDS; k++) begin
    total = total + addends[k*(SIZE_BITS+11)+:SIZE_BITS];
    status = status | addends[k*(SIZE_BITS+11)+SIZE_BITS+:11];
  end
  sum_of = summed(status, total, place);
endfunction
