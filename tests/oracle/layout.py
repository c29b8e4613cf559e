"""Packing and the scale swizzle (spec chapter 4)."""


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
