"""docs/format/quantisers.md"""

import numpy as np

from .wire import DTYPES, Cursor


def quantised(frame, cursor, span):
    scales = Cursor(frame.side) if frame.side else cursor
    (family, low), run = divmod(scales.number(1), 16), scales.varint()
    if family < 2:
        codes = cursor.fields(len(span), low)
        values = codes - (codes >> (low - 1) << low)
    elif family == 2:
        values = 1 - 2 * cursor.fields(len(span), 1)
    elif low == 9:
        values = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()[cursor.fields(len(span), 4)]
    else:
        values = cursor.items(len(span), {0xA: "E4M3", 0xB: "E5M2"}[low])

    kind = {3: "FLOAT", 4: "UINT8"}.get(family, "BFLOAT16")
    factors = scales.items(len(scales.rest) // DTYPES[kind].itemsize, kind).astype("f4")
    if family < 2:
        factors = factors / np.float32(2 ** (low - 1) - family)
    elif family == 4:
        factors = np.where(factors == 255, np.nan, 2 ** (factors.astype("f8") - 127)).astype("f4")
    indices = np.array(span) // run % len(factors) if frame.side else np.arange(len(span)) // run
    return values.astype("f4") * factors[indices]
