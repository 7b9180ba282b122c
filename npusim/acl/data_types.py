"""`aclDataType`, as NumPy's types."""

import string

from npusim.acl.signature import constant

NUMPY_NAMES = {
    constant(f"ACL_{c_name}"): name
    for c_name, name in {
        "FLOAT": "float32",
        "FLOAT16": "float16",
        "DOUBLE": "float64",
        "BF16": "bfloat16",
        "BOOL": "bool",
        "COMPLEX64": "complex64",
        "COMPLEX128": "complex128",
        **{f"{u}INT{n}": f"{u.lower()}int{n}" for u in ("", "U") for n in (8, 16, 32, 64)},
    }.items()
}
NUMBERS = {name: number for number, name in NUMPY_NAMES.items()}

_ONE_BYTE = ("BOOL", "HIFLOAT8", "FLOAT8_E5M2", "FLOAT8_E4M3FN", "FLOAT8_E8M0")
SIZES = {
    **{n: int(name.lstrip(string.ascii_lowercase) or 8) // 8 for n, name in NUMPY_NAMES.items()},
    **{constant(f"ACL_{name}"): 1 for name in _ONE_BYTE},
    constant("ACL_COMPLEX32"): 4,
}
