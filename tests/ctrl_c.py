"""Ctrl+C for a process that was started with `APART`, as a terminal sends it on each system."""

import os
import signal
import subprocess
import sys

ON_WINDOWS = sys.platform == "win32"
APART = {"creationflags": subprocess.CREATE_NO_WINDOW} if ON_WINDOWS else {"start_new_session": True}
# Windows sends Ctrl+C to every process of a console, so this joins the trainer's own.
PRESS_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
sys.exit(not (kernel.AttachConsole(int(sys.argv[1])) and kernel.SetConsoleCtrlHandler(None, True)
    and kernel.GenerateConsoleCtrlEvent(0, 0)))
"""


def press_ctrl_c(process):
    if ON_WINDOWS:
        subprocess.run([sys.executable, "-c", PRESS_CTRL_C, str(process.pid)], check=True)
    else:
        os.killpg(process.pid, signal.SIGINT)
