"""Packing, the scale swizzle and the libraries' layouts (spec chapter 4)."""


def pack(codes, bits):
    """One row of codes as bytes (§4.1)."""
    whole = sum(code << (bits * i) for i, code in enumerate(codes))
    return whole.to_bytes((len(codes) * bits + 7) // 8, "little")


def unpack(data, bits, count):
    whole = int.from_bytes(data, "little")
    return [(whole >> (bits * i)) % 2**bits for i in range(count)]


def swizzle(rows):
    """A list of rows of one-byte scales as 128 x 4 tiles (§4.2)."""
    across = (len(rows[0]) + 3) // 4 if rows else 0
    down = (len(rows) + 127) // 128
    data = bytearray(512 * down * across)
    for r, row in enumerate(rows):
        for c, scale in enumerate(row):
            tile = (r // 128) * across + c // 4
            data[512 * tile + 16 * (r % 32) + 4 * ((r % 128) // 32) + c % 4] = scale
    return bytes(data)


def pack_ggml(codes):
    """One row of 4-bit codes in ggml's order (§4.5)."""
    return bytes(
        codes[start + j] + 16 * codes[start + j + 16] for start in range(0, len(codes), 32) for j in range(16)
    )


def pack_bitsandbytes(codes):
    """One row of 4-bit codes in the order of bitsandbytes (§4.6)."""
    return bytes(16 * codes[i] + codes[i + 1] for i in range(0, len(codes), 2))


def _up(count, unit):
    return (count + unit - 1) // unit * unit


def _placed(rows, down, across, offset, is_open):
    """The bytes of a matrix that is padded to `down` x `across`, with None where they are left open."""
    data = {}
    for r in range(down):
        for c in range(across):
            inside = r < len(rows) and c < len(rows[0])
            data[offset(r, c)] = rows[r][c] if inside else None if is_open(r) else 0
    return [data[place] for place in range(down * across)]


def shuffle_aiter(rows):
    """§4.7."""
    across = _up(len(rows[0]), 8)

    def offset(r, c):
        tile = (r // 32) * (across // 8) + c // 8
        return 256 * tile + 64 * (c % 4) + 4 * (r % 16) + 2 * ((c % 8) // 4) + (r % 32) // 16

    return _placed(rows, _up(len(rows), 256), across, offset, lambda r: True)


def words_deepgemm(rows):
    """§4.8, M-major."""
    down, across = _up(len(rows), 4), _up(len(rows[0]), 4)
    return _placed(
        rows, down, across, lambda r, c: 4 * (down * (c // 4) + r) + c % 4, lambda r: r >= len(rows)
    )


def words_deepgemm_rows(rows):
    """§4.8, row by row."""
    across = _up(len(rows[0]), 4)
    return _placed(rows, len(rows), across, lambda r, c: across * r + c, lambda r: True)


def offset_by_digits(order, r, c, down, across):
    """The place of (r, c) in a padded matrix (§4.3). A digit is (letter, step, radix or None, reversed)."""
    place = 0
    for letter, step, radix, is_reversed in order:
        index, extent = (r, down) if letter == "r" else (c, across)
        size = radix or extent // step
        digit = index // step % size
        place = place * size + (size - 1 - digit if is_reversed else digit)
    return place


CODE_LAYOUTS = {"onnx": lambda codes: pack(codes, 4), "ggml": pack_ggml, "bitsandbytes": pack_bitsandbytes}
SCALE_LAYOUTS = {
    "cublas": lambda rows: list(swizzle(rows)),
    "aiter": shuffle_aiter,
    "deepgemm": words_deepgemm,
    "deepgemm-rows": words_deepgemm_rows,
}
