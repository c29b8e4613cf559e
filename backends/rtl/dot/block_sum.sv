// ---- The exact sum of products that share their scales [6.4, 7.5, 7.11] ----

// The product of two elements as {status, an integer that counts 2^ELEMENTS_PLACE}. The status is that
// of the whole product, with its scales.
function automatic logic [ELEMENTS_BITS+10:0] integer_product(input number_t x, y, scales);
  number_t elements;
  logic [ELEMENTS_BITS-1:0] size;
  elements = times(x, y);
  size = elements[ELEMENTS_BITS-1:0] << (place_of(elements) - ELEMENTS_PLACE);
  integer_product = {status_of(settled(scaled(elements, scales))), elements[NEGATIVE] ? -size : size};
endfunction

// Those integers are added, and the scales multiply their sum. Products that are not finite count as 0.
function automatic number_t block_sum(input logic [BLOCK*(ELEMENTS_BITS+11)-1:0] products, input number_t scales);
  number_t sum;
  status_t status;
  logic [ELEMENTS_BITS-1:0] size, total;
  status = 0;
  total = 0;
  for (int k = 0; k < BLOCK; k++) begin
    total = total + products[k*(ELEMENTS_BITS+11)+:ELEMENTS_BITS];
    status = status | products[k*(ELEMENTS_BITS+11)+ELEMENTS_BITS+:11];
  end
  size = total[ELEMENTS_BITS-1] ? -total : total;
  sum = scaled({LIVE, total[ELEMENTS_BITS-1], ELEMENTS_PLACE, SIZE_BITS'(size)}, scales);
  block_sum = {status, sum[NEGATIVE:0]};
endfunction
