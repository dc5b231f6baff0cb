"""float32 to and from the narrow floats, one value at a time, with no conversion instruction.

    code = encode(value, E4M3)      # a Uint32, with the code in its lowest bits
    value = decode(code, E4M3)

No narrow float type reaches the compiler. On the host it would call runtime routines for them
that libgcc may lack.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cutlass
from cutlass import Float32, Uint32, select_

_MANTISSA, _BIAS = 23, 127
_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000


class Format(NamedTuple):
    exponent: int  # bits
    mantissa: int  # bits
    largest: int  # the code of the largest finite value
    infinite: bool  # whether the next code is infinity. All others above `largest` are NaN.

    @property
    def width(self) -> int:
        return 1 + self.exponent + self.mantissa

    @property
    def bias(self) -> int:
        return (1 << self.exponent - 1) - 1

    @property
    def ones(self) -> int:
        """Every bit but the sign. This is NaN, or the largest value of a format with no NaN."""
        return (1 << self.width - 1) - 1

    @property
    def maximum(self) -> float:
        exponent, fraction = divmod(self.largest, 1 << self.mantissa)
        return (1 + fraction / (1 << self.mantissa)) * 2.0 ** (exponent - self.bias)


BF16 = Format(8, 7, 0x7F7F, infinite=True)
E4M3 = Format(4, 3, 0x7E, infinite=False)
E5M2 = Format(5, 2, 0x7B, infinite=True)
E2M1 = Format(2, 1, 0x7, infinite=False)


def encode(value: Float32, to: Format, *, saturate: bool = False) -> Uint32:
    """The code nearest to `value`, ties to even. Any NaN gives `to.ones`, as PTX's `cvt` does.

    What overflows becomes infinity, or NaN in a format that has none. With `saturate`, or in a
    format that has neither, it becomes the largest finite value of its sign.
    """
    bits = Float32(value).bitcast(Uint32)
    magnitude = bits & _MAGNITUDE
    dropped = _MANTISSA - to.mantissa
    rebias = (_BIAS - to.bias) << _MANTISSA
    # A carry out of the mantissa raises the exponent, which is the right result.
    below_half = (1 << dropped - 1) - 1
    code = (magnitude - rebias + below_half + (magnitude >> dropped & 1)) >> dropped
    if rebias:
        # Beside this power of two a float32's last bit is worth one subnormal step, so the
        # addition does the rounding.
        power = dropped + 1 - to.bias
        total = magnitude.bitcast(Float32) + 2.0**power
        steps = total.bitcast(Uint32) - (power + _BIAS << _MANTISSA)
        code = Uint32(select_(magnitude < rebias + (1 << _MANTISSA), steps, code))
    limit = Uint32(to.largest if saturate else min(to.largest + 1, to.ones))
    code = Uint32(select_(code > limit, limit, code)) | bits >> 31 << to.width - 1
    return Uint32(select_(magnitude > _INFINITY, Uint32(to.ones), code))


def encode_e2m1x8(values: Sequence[Float32]) -> Uint32:
    """What `encode` gives for eight values, packed, in a third of its integer instructions."""
    whole = 2.0**_MANTISSA  # added to this, a float32 is rounded to an integer, ties to even
    zero = _BIAS + _MANTISSA << _MANTISSA  # its bits
    codes, signs = Uint32(0), Uint32(0)
    for value in reversed(values):
        value = Float32(select_(value < E2M1.maximum, value, Float32(E2M1.maximum)))  # NaN too
        size = cutlass.cute.math.absf(value)
        # The code rises by 2, 1 and a half for each unit, so it is the least of three lines.
        code = Uint32(zero + E2M1.largest)
        for slope, start in ((2.0, 0), (1.0, 2), (0.5, 4)):
            code = cutlass.min(code, (size * slope + (whole + start)).bitcast(Uint32))
        codes = (codes << 4) + code
        signs = signs << 4 | value.bitcast(Uint32) >> 28
    surplus = sum(zero << 4 * at for at in range(8)) % 2**32
    return codes - Uint32(surplus) | signs & Uint32(0x88888888)


def decode(code: Uint32, of: Format) -> Float32:
    """The exact value of the lowest `of.width` bits of `code`. Higher bits are ignored."""
    code = Uint32(code)
    dropped = _MANTISSA - of.mantissa
    if of.bias == _BIAS:
        return (code << dropped).bitcast(Float32)
    magnitude = code & of.ones
    bits = (magnitude << dropped) + (_BIAS - of.bias << _MANTISSA)
    subnormal = Float32(magnitude) * 2.0 ** (1 - of.bias - of.mantissa)
    bits = Uint32(select_(magnitude < 1 << of.mantissa, subnormal.bitcast(Uint32), bits))
    if of.infinite:
        bits = Uint32(select_(magnitude == of.largest + 1, Uint32(_INFINITY), bits))
    bits |= code >> of.width - 1 << 31
    if (last_number := of.largest + of.infinite) < of.ones:
        bits = Uint32(select_(magnitude > last_number, Uint32(_MAGNITUDE), bits))
    return bits.bitcast(Float32)
