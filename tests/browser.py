"""Opens a page in a real browser."""

import os
import shutil
import subprocess

import pytest

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


def shown_by_chromium(page):
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    flags += ["--disable-component-update", f"--user-data-dir={page.parent / 'profile'}", "--dump-dom", page.as_uri()]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # It refuses to start as root otherwise.
    return subprocess.run(["chromium", *flags], capture_output=True, check=True, timeout=60).stdout.decode()
