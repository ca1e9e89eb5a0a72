"""Triton reads this when it is first imported, so this folder needs a pytest process of its own."""

import os
import sys

if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") != "1":
    raise RuntimeError("Triton was imported before its interpreter was switched on: run this folder alone")
os.environ["TRITON_INTERPRET"] = "1"
