"""Set up .venv if need be, then run a command in it. Needs only Python 3.15.

    python run.py train dataset=ihdp model=tarnet augment=pssam
    python run.py evaluate run=FOLDER
    python run.py test
    python run.py --cuda setup

torch comes from PyTorch's own index, whose CPU build is far smaller than PyPI's for Linux. Set
PSSAM_TORCH_INDEX to a mirror of that index, or to nothing to use pip's default index alone.
"""

import argparse
import hashlib
import os
import platform
import re
import subprocess
import sys
import urllib.request
from http.client import HTTPException
from pathlib import Path

# First, since an older Python would fail on the annotations below.
NEEDED = (3, 15)
if sys.version_info < NEEDED:
    sys.exit(f"This is Python {platform.python_version()}, but pssam-lightning needs Python 3.15 or later.")

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / ("python.exe" if os.name == "nt" else "python")
TORCH = "2.16.0"
TORCH_INDEX = "https://download.pytorch.org/whl"
CUDA = "cu132"  # also PyPI's build for Linux
LEAST_CAPABILITY, LEAST_DRIVER = 7.5, 580
PATIENCE = 3  # seconds; pip itself would retry an unreachable index for minutes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cuda", action="store_true", help="install torch's CUDA build; later runs keep it")
    parser.add_argument("--cuda-build", metavar="NAME", help=f"the same with another build than {CUDA}")
    parser.add_argument("command", choices=("train", "evaluate", "test", "setup"))
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the command")
    options = parser.parse_args()
    cuda = options.cuda or "--cuda" in options.arguments
    arguments = [argument for argument in options.arguments if argument != "--cuda"]
    try:
        set_up(
            options.cuda_build or (fitting_build(graphics_cards()) if cuda else None),
            dev=options.command == "test",
        )
    except subprocess.CalledProcessError:
        sys.exit("Set-up failed for the reason above. Mend that, then run the same command again.")
    except KeyboardInterrupt:
        sys.exit("Set-up was interrupted. The same command carries on with it.")
    if options.command == "setup":
        return 0
    if options.command == "test":
        os.chdir(ROOT)
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        return hand_over(["-m", "pytest", "-n", "auto", "--maxprocesses=4", "--dist=loadfile", *arguments])
    return hand_over([str(ROOT / f"{options.command}.py"), *arguments])


def graphics_cards() -> list[tuple[float, int]]:
    """Each NVIDIA card's compute capability and driver. None is seen while a container's image is built."""
    query = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
        return [
            (float(card), int(driver.split(".")[0])) for card, driver in (line.split(",") for line in lines)
        ]
    except (OSError, ValueError, subprocess.CalledProcessError):
        return []


def fitting_build(cards: list[tuple[float, int]]) -> str:
    if all(capability >= LEAST_CAPABILITY and driver >= LEAST_DRIVER for capability, driver in cards):
        return CUDA
    found = "; ".join(f"compute capability {capability}, driver {driver}" for capability, driver in cards)
    sys.exit(
        f"torch's {CUDA} build needs compute capability {LEAST_CAPABILITY} and driver {LEAST_DRIVER}, but "
        f"this machine has {found}. Update the driver if that is what falls short, or leave --cuda out."
    )


def set_up(cuda: str | None, dev: bool) -> None:
    stamp = VENV / "pssam-setup.txt"
    if venv_is_too_old():
        if not cuda and stamp.exists() and re.search(r"\bcu\d", stamp.read_text()):
            cuda = CUDA
        say(f"An older Python made {VENV}, so it is made again, without any packages that you added")
        subprocess.run([sys.executable, "-m", "venv", "--clear", str(VENV)], check=True)
    elif not any(BIN.glob("pip*")):
        say(f"Making {VENV}")
        subprocess.run([sys.executable, "-m", "venv", str(VENV)], check=True)
    state = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    done = stamp.read_text().split() if stamp.exists() else []
    wanted = [state, *["dev"] * dev, *([cuda] if cuda else [])]
    if set(wanted) <= set(done):
        return
    if cuda or not has_torch():
        install_torch(cuda)
    say("Installing pssam-lightning and what it needs")
    pip("--editable", f"{ROOT}[{'dev' if dev else 'joblib,slurm'}]")
    kept = [word for word in done if word == "dev" or not cuda] if state in done else []
    stamp.write_text(" ".join(wanted + kept))


def venv_is_too_old() -> bool:
    """By its record, since the Python that made it may be gone."""
    record = VENV / "pyvenv.cfg"
    if not record.exists():
        return False
    found = re.search(rb"^version(?:_info)? *= *(\d+)\.(\d+)", record.read_bytes(), re.MULTILINE)
    return found is not None and (int(found[1]), int(found[2])) < NEEDED


def has_torch() -> bool:
    code = "import importlib.util as u, sys; sys.exit(not u.find_spec('torch'))"
    return subprocess.run([str(PYTHON), "-c", code], check=False).returncode == 0


def install_torch(cuda: str | None) -> None:
    if platform.system() == "Darwin":
        if cuda:
            sys.exit("torch has no CUDA build for macOS. Leave --cuda out.")
        if platform.machine() != "arm64":
            sys.exit(f"torch {TORCH} needs macOS 14 on Apple silicon, and a Python built for it.")
        pip("--no-deps", f"torch=={TORCH}")
        return
    mirror = os.environ.get("PSSAM_TORCH_INDEX", TORCH_INDEX)
    index = f"{mirror.rstrip('/')}/{cuda or 'cpu'}"
    in_default_index = not cuda or (cuda == CUDA and platform.system() == "Linux")
    if mirror and reachable(f"{index}/torch/"):
        say(f"Installing torch from {index}")
        try:
            # What torch needs comes with the project, from the default index.
            pip("--no-deps", "--index-url", index, f"torch=={TORCH}+{cuda}" if cuda else f"torch=={TORCH}")
            return
        except subprocess.CalledProcessError:
            if not in_default_index:
                raise
    if not in_default_index:
        sys.exit(f"Only PyTorch's index has torch's {cuda} build, and {index} didn't answer.")
    say("torch didn't come from PyTorch's index, so it comes from pip's default index")
    pip("--no-deps", f"torch==={TORCH}" if cuda else f"torch=={TORCH}")  # === rules out a +cpu build


def reachable(url: str) -> bool:
    try:
        with urllib.request.urlopen(url, timeout=PATIENCE):
            return True
    except (OSError, ValueError, HTTPException):
        return False


def pip(*arguments: str) -> None:
    command = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments]
    subprocess.run(command, check=True)


def hand_over(arguments: list[str]) -> int:
    command = [str(PYTHON), *arguments]
    if os.name == "nt":  # there, exec returns to the prompt while the command still runs
        return subprocess.call(command)
    os.execv(PYTHON, command)


def say(message: str) -> None:
    print(f"{message}.", file=sys.stderr, flush=True)


if __name__ == "__main__":
    raise SystemExit(main())
