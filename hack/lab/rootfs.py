"""Builds a container's file system from this machine's programs."""

import io
import re
import subprocess
import tarfile
from pathlib import Path

BUSYBOX = Path("/bin/busybox")


def add_file(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755
    tar.addfile(entry, io.BytesIO(content))


def libraries(program: Path) -> dict[str, Path]:
    """Maps a path in the image to each shared library that a program loads."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    found = {f"lib/{name}": Path(path) for name, path in re.findall(r"^\s*([^\s/]+) => (/\S+)", listing, re.MULTILINE)}
    # The dynamic loader is listed by its full path, and has to stay there.
    return found | {path[1:]: Path(path) for path in re.findall(r"^\s*(/\S+)", listing, re.MULTILINE)}


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def build(files: dict[str, Path], scripts: dict[str, str]) -> bytes:
    """Gives a tar archive of BusyBox, the scripts, the files and the libraries that those need."""
    files = files | {"bin/busybox": BUSYBOX}
    for path in [path for path in files.values() if is_elf(path)]:
        files |= libraries(path)
    if any(name.startswith("usr/local/bin/") for name in files):
        # ldd names no loader for a program that needs no library, such as kubectl.
        files |= libraries(Path("/bin/true"))

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        folders = {str(parent) for name in [*files, *scripts] for parent in Path(name).parents[:-1]}
        for folder in sorted(folders | {"data", "tmp"}):
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o1777 if folder in ("data", "tmp") else 0o755
            tar.addfile(entry)
        for name, path in sorted(files.items()):
            add_file(tar, name, path.read_bytes())
        for name, text in scripts.items():
            add_file(tar, name, text.encode())
        for applet in subprocess.check_output([BUSYBOX, "--list"], text=True).split():
            if f"bin/{applet}" not in files:
                entry = tarfile.TarInfo(f"bin/{applet}")
                real = f"usr/local/bin/{applet}"
                entry.type, entry.linkname = tarfile.SYMTYPE, "/" + real if real in files else "busybox"
                tar.addfile(entry)
    return archive.getvalue()
