"""Puts a finding's advice in the language of the program that it is about."""

from typing import Literal, TypeAlias

Dialect: TypeAlias = Literal["async", "pyacl", "c"]
