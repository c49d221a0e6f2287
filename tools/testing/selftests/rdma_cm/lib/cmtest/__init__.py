# SPDX-License-Identifier: GPL-2.0
"""Drives the connection manager from Python, through cm_probe or through ucma."""
