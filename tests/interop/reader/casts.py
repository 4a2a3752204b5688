"""docs/format/casts.md"""

import numpy as np


def cast(frame, cursor, span):
    kind = frame.kind if frame.codec == "NOOP" else frame.codec
    items = cursor.items(len(span), kind)
    if kind == frame.kind:
        return items
    exponent = int(cursor.items(1, "INT16")[0]) if kind == "FLOAT16" and cursor.rest else 0
    return items.astype("f4") * np.float32(2.0**exponent)
