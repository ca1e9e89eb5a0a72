"""The readable names of kernels."""

import re

import pycxxfilt

# nvcc puts this before, and clang that after, a static kernel in relocatable code.
_NVCC_STATIC = re.compile(r"__nv_static_(\d{1,4})_")
_CLANG_STATIC = re.compile(r"(\.|__)(intern|static)(\.|__)[0-9a-f]+$")
# Namespaces named for a source file's hash, or for a library's version and the architectures being compiled.
_UNSTABLE = r"(?:_INTERNAL_|(?:CUB|THRUST|ROCPRIM|HIPCUB|_V)_\d{6})\w*"
_LIBRARIES = frozenset({"cub", "thrust", "hipcub", "rocprim"})
# The demangler recurses, and a longer name could overflow the stack.
_LONGEST = 16_000
_PART = re.compile(r"L?(\d{1,4})")


def readable(symbol: str) -> str:
    plain = _plain(symbol)
    try:
        name = pycxxfilt.itanium_demangle(plain) if plain.startswith("_Z") and len(plain) <= _LONGEST else None
    except ValueError:
        name = None
    return re.sub(rf"\b{_UNSTABLE}::", "", name or plain)


def family(symbol: str) -> str:
    """Read from the mangled form, where the name comes before its types and needs no brackets matched."""
    plain = _plain(symbol)
    nested = plain.startswith("_ZN")
    parts: list[str] = []
    position = 3 if nested else 2
    while plain.startswith("_Z") and (nested or not parts) and (length := _PART.match(plain, position)):
        position = length.end() + int(length[1])
        parts.append(plain[length.end() : position])
    return "::".join(part for part in parts if not re.fullmatch(rf"_GLOBAL__N_.*|{_UNSTABLE}", part)) or plain


def is_library(family: str) -> bool:
    # A project may wrap the library in a namespace of its own, as torch does.
    return not _LIBRARIES.isdisjoint(family.split("::")[:-1][:2])


def is_marker(family: str) -> bool:
    """CUB puts this in every file that includes it, to ask which architecture was loaded. It is never launched."""
    return is_library(family) and family.endswith("::EmptyKernel")


def _plain(symbol: str) -> str:
    if prefix := _NVCC_STATIC.match(symbol):
        return symbol[prefix.end() + int(prefix[1]) + 1 :] or symbol
    return _CLANG_STATIC.sub("", symbol)
