"""Element types, and how f32 values become elements."""

import ml_dtypes
import numpy as np

# In the order of their codes.
TYPES = {
    "FLOAT8": ml_dtypes.float8_e3m4,
    "INT8": np.int8,
    "UINT8": np.uint8,
    "FLOAT16": np.float16,
    "INT16": np.int16,
    "UINT16": np.uint16,
    "FLOAT": np.float32,
    "DOUBLE": np.float64,
    "BFLOAT16": ml_dtypes.bfloat16,
    "E4M3": ml_dtypes.float8_e4m3fn,
    "E5M2": ml_dtypes.float8_e5m2,
    "INT32": np.int32,
    "UINT32": np.uint32,
    "INT64": np.int64,
    "UINT64": np.uint64,
    "BOOL": np.bool_,
}
KINDS = list(TYPES)


def largest(kind):
    return float(ml_dtypes.finfo(TYPES[kind]).max)


def read_values(source, kind, count):
    return source.array(TYPES[kind], count).astype("f4")


def saturate(values):
    return values.clip(-largest("FLOAT"), largest("FLOAT"))


def to_elements(values, kind):
    assert values.dtype == "f4"
    limit = min(largest(kind), largest("FLOAT"))
    return np.where(np.isfinite(values), values.clip(-limit, limit), values).astype(TYPES[kind])
