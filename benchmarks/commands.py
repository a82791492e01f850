"""Time and peak memory of every command, and of its function, on a small and a ten times larger input.

    python benchmarks/commands.py [NAME...]

Each job runs in a process of its own. "Function" is its time after the imports; "command" is the whole process.
"""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from udctoolbox.tools.common import print_table

# {size} grows tenfold in pixels, {n} and {steps} tenfold in number.
JOBS = {
    "restore, pixels": "restore dwformer-toled one/LQ -o out",
    "restore, files": "restore lite-toled frames/LQ -o out2",
    "evaluate": "evaluate frames/LQ --data frames",
    "leaderboard": "leaderboard many/LQ many/HQ --data many -o board.html",
    "check": "check many",
    "synthesize": "synthesize sgm_poled -o made --count {n}",
    "psf": "psf pentile -o psf.npy --aperture-mm 2 --size {side}",
    "calibrate": "calibrate one -o camera.safetensors",
    "adapt": "adapt one -o mine.safetensors --steps 10",
    "train": "train dwformer_quick --data many --steps {steps}",
    "distill": "distill distill_phone --teacher dwformer-toled --data many --steps {steps} "
    "--set batch_size=2 --set crop_size=64",
    "export": "export dwformer-toled -o fixed.onnx --size {size}",
    "bench": "bench dwformer-toled --size {size}",
    "plugins": "plugins",
    "zoo": "zoo list",
}
SCALES = (dict(size="320 640", n=2, steps=4, side=129), dict(size="1024 2000", n=20, steps=40, side=409))

# Commands are thin calls of public functions, so wrapping those times the function within the command's own run.
CHILD = """
import sys, time, udctoolbox
from udctoolbox.tools.cli import main
def timed(name, find=udctoolbox.__getattr__):
    function = find(name)
    def call(*arguments, **options):
        started = time.perf_counter()
        result = function(*arguments, **options)
        print(f"\\nfunction {time.perf_counter() - started:.1f}")
        return result
    return call
udctoolbox.__getattr__ = timed
main(sys.argv[1:])
"""


def run(arguments: str, folder: Path) -> list[str]:
    started, environment = time.perf_counter(), os.environ | {"UDCTOOL_CACHE": str(folder / "cache")}
    with (folder / "log").open("w+") as log:
        command = [sys.executable, "-c", CHILD, *shlex.split(arguments)]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        lines = log.read().splitlines()
    if status:
        raise SystemExit("\n".join([arguments, *lines[-5:]]))
    inner = [line.split()[1] for line in lines if line.startswith("function ")]
    return [f"{time.perf_counter() - started:.1f}", inner[0] if inner else "-", f"{usage.ru_maxrss / 1e6:.2f}"]


def main() -> None:
    jobs = {name: job for name, job in JOBS.items() if len(sys.argv) == 1 or name.split(",")[0] in sys.argv}
    rows: dict[str, list[str]] = {name: [name] for name in jobs}
    for scale in SCALES:
        with TemporaryDirectory() as path:
            folder, count, size = Path(path), int(scale["n"]), [int(side) for side in str(scale["size"]).split()]
            make = f"synthesize sgm_toled -o one --count 1 --size {size[0]} {size[1]}"
            for arguments in (make, f"synthesize sgm_toled -o many --count {count} --size 256 256"):
                run(arguments, folder)
            run(f"synthesize camera-toled -o frames --count {count}", folder)
            run("bench dwformer-toled --size 512 512 --precision fp32", folder)  # kernels compile once, not per job
            for name, job in jobs.items():
                rows[name] += run(job.format(**scale), folder)
                print(*rows[name], file=sys.stderr)
    columns = [f"{scale}: {what}" for scale in ("Small", "10x") for what in ("command s", "function s", "GB")]
    print_table(["Job", *columns], rows.values())


if __name__ == "__main__":
    main()
