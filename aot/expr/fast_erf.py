"""The definition of `fast_erf`: x P(x²) / Q(x²), with x clamped to ±LIMIT and the result to ±1.

The coefficients, lowest power first, are a minimax fit of the relative error. The fit passes 1
just before LIMIT, so that the tails are exact and a GELU of a large negative number is zero.
"""

LIMIT = 4.0
NUMERATOR = (1.12837877, 0.337971918, 0.071014422, 0.00962244752, 0.000338684328)
DENOMINATOR = (1.0, 0.632842133, 0.173937013, 0.0269265144, 0.00242634176, 1.94010704e-05)
