"""images.py TOOLS writes the lab's images to TOOLS/images. The lab has no network, so it can pull none."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

import rootfs

SCRIPTS = {
    "etc/passwd": "root:x:0:0::/:/bin/sh\ndatabase:x:999:999::/data:/bin/sh\n",
    # Like the official images, this takes a flag or a configuration file as meant for the server.
    "usr/local/bin/docker-entrypoint.sh": """#!/bin/sh
if [ "${1#-}" != "$1" ] || [ "${1%.conf}" != "$1" ]; then
  exec redis-server "$@"
fi
exec "$@"
""",
}


@dataclass
class Image:
    name: str
    config: dict[str, object]
    programs: list[Path] = field(default_factory=list)
    """These go to /usr/local/bin."""
    files: list[Path] = field(default_factory=list)
    """These keep their paths."""


def dpkg_query(*arguments: str) -> str:
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True, check=False).stdout


def with_python_dependencies(package: str) -> set[str]:
    packages, queue = set(), [package]
    while queue:
        package = queue.pop()
        if package not in packages:
            packages.add(package)
            depends = dpkg_query("--show", "--showformat=${Depends},${Pre-Depends}", package)
            queue += re.findall(r"\b(?:lib)?python3[\w.+-]*", depends)
    return packages


def patroni() -> Image:
    version = max(int(folder.name) for folder in Path("/usr/lib/postgresql").iterdir())
    packages = with_python_dependencies("patroni") | {f"postgresql-{version}", f"postgresql-client-{version}", "tzdata"}
    # PostgreSQL's JIT would bring in all of LLVM.
    unused = re.compile(r"/(doc|man|locale|bitcode|tests?|zoneinfo/right)/|llvmjit")
    listed = dpkg_query("--listfiles", *packages).splitlines()
    files = [Path(line) for line in listed if line.startswith("/usr/") and not unused.search(line)]
    path = f"PATH=/usr/lib/postgresql/{version}/bin:/usr/bin:/bin"
    config: dict[str, object] = {"Cmd": ["patroni"], "User": "999", "Env": [path, "HOME=/tmp"]}
    return Image("localhost/patroni:lab", config, files=[file for file in files if file.is_file()])


def redis(name: str, folder: Path, flavor: str = "redis") -> Image:
    programs = {folder / f"{prefix}-{tool}" for prefix in ("redis", flavor) for tool in ("server", "cli", "benchmark")}
    config: dict[str, object] = {
        "Entrypoint": ["docker-entrypoint.sh"],
        "Cmd": [f"{flavor}-server"],
        "WorkingDir": "/data",
    }
    return Image(name, config, sorted(programs))


def images(tools: Path) -> list[Image]:
    fault_tools = ["/bin/sh", "/usr/sbin/nft", "/sbin/tc", "/sbin/ip", "/usr/bin/stress-ng"]
    pause = "trap 'exit 0' INT TERM; while :; do sleep 86400 & wait; done"
    return [
        Image("registry.k8s.io/pause:3.10", {"Entrypoint": ["sh", "-c", pause]}),
        Image("registry.k8s.io/kubectl:v1.34.3", {"Entrypoint": ["kubectl"]}, [tools / "kubectl/bin/kubectl"]),
        Image("busybox:1.36", {"Cmd": ["sh"]}),
        Image("localhost/toolbox:lab", {"Cmd": ["sh"]}, [Path(tool) for tool in fault_tools]),
        Image("localhost/etcd:lab", {"Cmd": ["etcd"]}, [tools / "cluster/bin/etcd", tools / "cluster/bin/etcdctl"]),
        redis("redis:7.0", Path("/usr/bin")),
        redis("redis:8.8", tools / "redis8/bin"),
        redis("valkey/valkey:9.1", tools / "valkey/bin", "valkey"),
        patroni(),
    ]


def save(image: Image, target: Path) -> None:
    """Writes the format of `docker save`."""
    files = {f"usr/local/bin/{program.name}": program for program in image.programs}
    layer = rootfs.build(files | {str(file.relative_to("/")): file for file in image.files}, SCRIPTS)
    config = {
        "os": "linux",
        "architecture": subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip(),
        "config": {"Env": ["PATH=/usr/local/bin:/bin"]} | image.config,
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]},
    }
    manifest = [{"RepoTags": [image.name], "Config": "config.json", "Layers": ["layer.tar"]}]
    with tarfile.open(target, "w") as tar:
        rootfs.add_file(tar, "manifest.json", json.dumps(manifest).encode())
        rootfs.add_file(tar, "config.json", json.dumps(config).encode())
        rootfs.add_file(tar, "layer.tar", layer)


def main(tools: Path) -> None:
    # The images are built again when their recipe or a version from conda-forge changes.
    inputs = [Path(__file__), Path(rootfs.__file__)]
    inputs += [tools / name / ".packages" for name in ("cluster", "kubectl", "redis8", "valkey")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    folder = tools / "images"
    if (folder / digest).exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for image in images(tools):
        save(image, folder / (re.sub("[/:]", "-", image.name) + ".tar"))
    (folder / digest).touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
