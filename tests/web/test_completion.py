"""Tab, in a real bash on a terminal."""

import os
import pty
import re
import shlex
import subprocess

from support.user import FALLOW


def test_bash_completes_commands_and_names_and_quotes_them(local):
    local.shim("fallow", f'exec {shlex.join(FALLOW)} "$@"')
    (local.home / "campaigns" / "odd name;$(false)").mkdir(parents=True)
    (local.home / "clusters" / "big.toml").touch()
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    environment = local.env | {"TERM": "dumb", "HISTFILE": ""}
    shell = subprocess.Popen(["bash", "--norc", "-i"], env=environment, start_new_session=True, **streams)
    os.close(terminal)
    # Ctrl-A goes to the start of the line, where the completed words are handed to printf.
    typed = ["fallow pau\tod\t", "fallow run --clu\tb\t", "fallow cluster check lo\t"]
    lines = ['eval "$(fallow completion bash)"', *(f"{it}\x01printf '<%s>' " for it in typed), "echo the' 'end; exit"]
    os.write(screen, "\n".join([*lines, ""]).encode())
    shown = ""
    while "the end" not in shown:
        shown += os.read(screen, 4096).decode()
    shell.wait()
    os.close(screen)

    assert re.findall(r"<fallow>(?:<[^>]*>)+", shown) == [
        "<fallow><pause><odd name;$(false)>",
        "<fallow><run><--cluster><big>",
        "<fallow><cluster><check><local>",
    ]
