// ---- A late step [7.6] ----

// A product of 2^128 or more becomes an infinity.
function automatic number_t limited(input number_t x);
  limited = log2_of(x) >= 128 ? value(OVERFLOW | INEXACT, 1'b0, 1'b1, x[NEGATIVE], 0, 0) : x;
endfunction

function automatic place_t exponent_of(input number_t product);
  exponent_of = has(product, LIVE) ? place_of(product) + TERM_FRACTION : NO_EXPONENT;
endfunction

function automatic number_t late_step(input logic [TERMS*NUMBER_BITS-1:0] terms, input number_t c);
  logic [TERMS*NUMBER_BITS-1:0] products;
  number_t x, s, t;
  place_t of_products, of_lane, of_c, top;
  status_t status, cuts;
  total_t total, lane_total;

  // 1. The products have been limited, and their kinds decide if the result is finite.
  status = status_of(c);
  of_products = NO_EXPONENT;
  for (int k = 0; k < TERMS; k++) begin
    x = terms[k*NUMBER_BITS+:NUMBER_BITS];
    products[k*NUMBER_BITS+:NUMBER_BITS] = x;
    status = status | status_of(x);
    of_products = larger(of_products, exponent_of(x));
  end

  // 2 and 3. Each lane's sum, and S.
  cuts = 0;
  total = 0;
  for (int lane = 0; lane < LATE_LANES; lane++) begin
    of_lane = NO_EXPONENT;
    for (int k = lane; k < TERMS; k += LATE_LANES) begin
      of_lane = larger(of_lane, exponent_of(products[k*NUMBER_BITS+:NUMBER_BITS]));
    end
    lane_total = 0;
    for (int k = lane; k < TERMS; k += LATE_LANES) begin
      x = round_at(products[k*NUMBER_BITS+:NUMBER_BITS], of_lane - WINDOW, TOWARD_ZERO);
      cuts = cuts | status_of(x);
      lane_total = lane_total + signed_size(x);
    end
    x = round_at(summed(cuts, lane_total, of_lane - WINDOW), of_products - WINDOW, TOWARD_NEGATIVE);
    cuts = status_of(x);
    total = total + signed_size(x);
  end
  s = summed(cuts, total, of_products - WINDOW);

  // 4. E. With two lanes, a c far below it becomes 0.
  of_c = place_of(c) + FRACTION;
  top = larger(of_products, of_c);
  x = LATE_LANES == 2 && of_c < top - WINDOW - 1 ? {has(c, LIVE) ? INEXACT : 11'd0, {(NEGATIVE + 1){1'b0}}} : c;

  // 5. T, which counts 2^(E - F - 8).
  s = round_at(s, top - WINDOW - 8, TOWARD_NEGATIVE);
  x = round_at(x, top - WINDOW, TOWARD_NEGATIVE);
  t = summed(status_of(s) | status_of(x), signed_size(s) + (signed_size(x) << 8), top - WINDOW - 8);

  // 6. The last cut. No cut counts if a product or c is not finite.
  t = round_at(t, larger(log2_of(t), EMIN) - WINDOW - 7, TOWARD_NEGATIVE);
  status = |(status & (NAN | INFINITE)) ? status : status | (status_of(t) & INEXACT);
  late_step = finish({status, t[NEGATIVE:0]});
endfunction
