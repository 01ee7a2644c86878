#!/usr/bin/env python3
"""Makes the pictures in docs/images by running the real binary in a terminal.

    pip install pillow pyte        # and the DejaVu Sans Mono font
    cargo build --release
    scripts/capture.py target/release/blockwatch
"""

import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import pyte
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).resolve().parent.parent
DARK = {"fg": "#d8dee9", "bg": "#14171c", "red": "#f2555a", "green": "#4cc38a"}
LIGHT = {"fg": "#1f2328", "bg": "#ffffff", "red": "#cf222e", "green": "#1a7f37"}
CELL_WIDTH, CELL_HEIGHT, MARGIN = 9, 18, 10
FONTS = [ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", 15) for weight in ("", "-Bold")]
BLOCKS = "▁▂▃▄▅▆▇█"


class Terminal:
    """A command in a pseudo-terminal, which sees no watched process but its own."""

    def __init__(self, command, columns, rows, **variables):
        self.screen = pyte.Screen(columns, rows)
        self.stream = pyte.ByteStream(self.screen)
        self.sockets = tempfile.TemporaryDirectory()
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        self.process = subprocess.Popen(
            command,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            cwd=ROOT,
            env=inherited | {"BLOCKWATCH_DIR": self.sockets.name} | variables,
            preexec_fn=lambda: os.login_tty(slave),
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        os.close(self.master)
        self.sockets.cleanup()

    def run_for(self, seconds):
        """Reads on past `seconds` until the output pauses, so that no frame is half drawn."""
        until = time.monotonic() + seconds
        while select.select([self.master], [], [], max(until - time.monotonic(), 0.02))[0]:
            self.stream.feed(os.read(self.master, 1 << 16))

    def wait_for(self, text):
        until = time.monotonic() + 30
        while not any(text in row for row in self.screen.display):
            if time.monotonic() > until:
                sys.exit(f"{text!r} never appeared on:\n" + "\n".join(self.screen.display))
            self.run_for(0.1)

    def press(self, keys):
        os.write(self.master, keys.encode())
        self.run_for(0.3)

    def picture(self, theme=DARK):
        width, height = self.screen.columns * CELL_WIDTH, self.screen.lines * CELL_HEIGHT
        image = Image.new("RGB", (width + 2 * MARGIN, height + 2 * MARGIN), theme["bg"])
        draw = ImageDraw.Draw(image)
        for row, cells in self.screen.buffer.items():
            for column, cell in cells.items():
                draw_cell(draw, MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT, cell, theme)
        return image


def draw_cell(draw, x, y, cell, theme):
    named = {"default": "fg", "cd0000": "red", "00cd00": "green"}
    ink = theme.get(named.get(cell.fg, cell.fg), f"#{cell.fg}")
    right, bottom = x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1
    if cell.reverse:
        draw.rectangle((x, y, right, bottom), ink)
        ink = theme["bg"]
    if cell.data and cell.data in BLOCKS:
        # As terminals do, so that neighbours join without a seam.
        filled = round(CELL_HEIGHT * (BLOCKS.index(cell.data) + 1) / 8)
        draw.rectangle((x, bottom + 1 - filled, right, bottom), ink)
    elif cell.data.strip():
        draw.text((x, y), cell.data, ink, FONTS[cell.bold])


def film(binary, path):
    """The dispatcher deadlock, and then its fix."""
    screens = []

    def shoot(terminal, seconds):
        for _ in range(seconds * 2):
            began = time.monotonic()
            screens.append(terminal.picture())
            terminal.run_for(0.5 - (time.monotonic() - began))

    with Terminal([binary, "demo"], 104, 33) as terminal:
        terminal.wait_for("DISPATCHER DEADLOCK")
        terminal.run_for(4)
        shoot(terminal, 4)
        terminal.press("\r")
        shoot(terminal, 2)
        terminal.press("\x1b")
        terminal.press("f")
        shoot(terminal, 6)
    screens[0].save(path, save_all=True, append_images=screens[1:], duration=500, loop=0, optimize=True)


def stills(binary, directory):
    for scenario, verdict, keys, name in [
        ("carrier", "CARRIER DEADLOCK", "\r", "finding"),
        ("cascade", "BLOCKING POOL CASCADE", "4", "pools"),
    ]:
        with Terminal([binary, "demo", scenario], 104, 33) as terminal:
            terminal.wait_for(verdict)
            terminal.run_for(6)
            terminal.press(keys)
            terminal.picture().quantize(128).save(directory / f"{name}.png", optimize=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    program, images = Path(sys.argv[1]).resolve(), ROOT / "docs" / "images"
    film(program, images / "demo.gif")
    stills(program, images)
