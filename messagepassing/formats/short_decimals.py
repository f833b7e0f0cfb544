"""Decimals of up to eight characters and a sign, converted many at once.

Such a word is one 64-bit integer, so all its digits are handled together (as in Lemire 2021). Its value
is a whole number below 10^8 over a power of ten, both exact in doubles, so the quotient is correctly rounded.
"""

import numpy as np
from numpy.typing import NDArray

from messagepassing.arrays import Bools, Floats, Ints

WIDTH = 8
_EACH_BYTE = 0x0101010101010101
_POINT = ord(".") ^ ord("0")
_POWERS_OF_TEN = np.array([10**power for power in range(WIDTH + 1)], np.float64)


def short_decimals(codes: NDArray[np.uint8], starts: Ints, ends: Ints) -> tuple[Floats, Bools]:
    """The value of each word codes[start:end], and whether it is a short decimal, without which it has none.

    The codes are ASCII, and every word ends at `WIDTH` or later.
    """
    negative = codes[starts] == ord("-")
    lengths = ends - starts - negative
    windows = np.ndarray(len(codes) - WIDTH + 1, "<u8", codes, strides=(1,))
    padding = (8 * (WIDTH - lengths)).view(np.uint64)
    digits = (windows[ends - WIDTH] ^ ord("0") * _EACH_BYTE) >> padding << padding  # the last is the top byte
    marks = (digits + (128 - 10) * _EACH_BYTE) >> 7 & _EACH_BYTE  # 1 in each byte that is no digit
    is_short = (lengths <= WIDTH) & (lengths > (marks > 0))
    if marks.any():
        is_short &= (np.bitwise_count(marks) <= 1) & (digits & marks * 255 == marks * _POINT)
        before, after = marks - (marks > 0), ~((marks << 8) - (marks > 0))
        places = np.bitwise_count(after) // 8 % WIDTH
        values = _whole((digits & before) << 8 | digits & after) / _POWERS_OF_TEN[places]
    else:
        values = _whole(digits)
    return np.negative(values, out=values, where=negative), is_short


def _whole(digits: NDArray[np.uint64]) -> Floats:
    """Join neighbouring digits into pairs, pairs into fours, and fours into eight."""
    for bits, mask in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
        digits *= 1 + (10 ** (bits // 8) << bits)
        digits >>= bits
        digits &= mask
    return digits.view(np.int64).astype(np.float64)
