# SPDX-License-Identifier: GPL-2.0
"""Sphinx's settings for the manual."""

project = "rdma-cm-rs"
exclude_patterns = ["output"]
highlight_language = "none"
html_show_copyright = False
