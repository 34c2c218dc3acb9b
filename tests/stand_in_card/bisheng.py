"""The stand-in bisheng. It compiles a kernel's host code, and keeps the device code as text for the simulator."""

import os
import re
import subprocess
import sys
from pathlib import Path


def host_code(source):
    """Of the device code, only the preprocessor's lines are compiled."""
    end = source.index("\n}\n", source.index("__global__")) + 3
    device, host = source[:end], source[end:]
    directives = [line for line in device.splitlines() if line.startswith("#")]
    host = re.sub(r"\w+<<<(.*), nullptr, stream>>>\((\))?", _launch, host)
    return "\n".join([*directives, f'static const char kDeviceCode[] = R"device({device})device";', host])


def _launch(match):
    return f"card_launch(kDeviceCode, {match[1]}, stream{match[2] or ', '}"


def main(source, *options):
    if source == "--version":
        return print("stand-in bisheng")
    Path(os.environ["ASCEND_HOME_PATH"], "arguments").write_text("\n".join([source, *options]))
    kept = [option for option in options if not option.startswith(("--npu-arch=", "-l", "-O"))]
    command = ["c++", "-x", "c++", "-", f"-I{Path(__file__).with_name('include')}", *kept]
    return subprocess.run(command, input=host_code(Path(source).read_text()), text=True).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
