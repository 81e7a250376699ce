"""Folders of code, and packages for them to depend on that need no network."""

import zipfile
from pathlib import Path

OFFLINE = {"UV_OFFLINE": "1", "UV_PYTHON_DOWNLOADS": "never"}


def write(folder, files):
    for name, text in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(folder)


def make_wheel(folder, version, name="greeting"):
    """Its one module has `VERSION`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path := Path(folder, f"{name}-{version}-py3-none-any.whl"), "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return path


def with_wheels(folder, *versions):
    """The variables under which uv finds these versions of `greeting`, and nothing else."""
    for version in versions:
        make_wheel(folder, version)
    return OFFLINE | {"UV_FIND_LINKS": str(folder)}


def as_home(folder):
    """The variables of a user of another machine, whose home this is."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    places = {"HOME": "", "XDG_STATE_HOME": "state", "XDG_CACHE_HOME": "cache", "XDG_CONFIG_HOME": "config"}
    return {name: str(Path(folder, place)) for name, place in places.items()}


def code_hash(digit):
    return "sha256:" + str(digit) * 64
