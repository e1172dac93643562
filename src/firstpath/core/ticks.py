"""The clock by which a DW1000 or DW3000 stamps packets."""

LIGHT = 299_792_458.0  # m/s
TICKS_PER_SECOND = 128 * 499.2e6
WRAP = 2.0**40  # ticks, or 17.2 s, after which it reads zero again
