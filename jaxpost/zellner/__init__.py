"""Zellner's information-processing rules: learning with, without and despite a likelihood."""

import lazy_loader

# `bmom` brings pandas and formulaic with it, so names load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
