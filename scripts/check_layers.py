"""Fails on an #include that the table of folders in docs/architecture.md does not allow.

Usage: check_layers.py ROOT

A folder may include from itself, from those that its row names, and from whatever those may.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE_ROOTS = ("include", "host", "cuda", "transport", "python/native")
SUFFIXES = {".h", ".cpp", ".cuh", ".cu"}
# The one folder that may include each of these libraries.
LIBRARIES = {r"cuda|cublas|cub/|nccl|nvtx": "cuda", r"uc[pmst]/": "transport/ucx"}

Layers = dict[str, set[str]]


def read_layers(page: Path) -> Layers:
    """Maps each folder to all that it may use. A row can name only the rows above it."""
    section = page.read_text().split("\n## Folders\n")[1].split("\n## ")[0]
    layers: Layers = {}
    for folder, uses in re.findall(r"^\| `(\S+)` \|.*\|(.*)\|$", section, re.MULTILINE):
        named = [layers[name] for name in re.findall(r"`(\S+)`", uses)]
        layers[folder] = {folder}.union(*named)
    return layers


def layer_of(path: Path, layers: Layers) -> str | None:
    return next((folder for folder in layers if path.is_relative_to(folder)), None)


def find_faults(root: Path, source: Path, layers: Layers) -> Iterator[str]:
    layer = layer_of(source, layers)
    if layer is None:
        yield f"{source}: its folder is not in the table"
        return
    text = (root / source).read_text()
    for mark, name in re.findall(r'^\s*#\s*include ([<"])(.+?)[>"]', text, re.MULTILINE):
        header = Path("include", name) if name.startswith("hotrow/") else Path(name)
        if mark == '"' or (root / header).is_file():
            if layer_of(header, layers) not in layers[layer]:
                yield f"{source}: {layer} may not include {name}"
            continue
        for pattern, folder in LIBRARIES.items():
            if re.match(pattern, name) and not source.is_relative_to(folder):
                yield f"{source}: only {folder} may include {name}"


def main(root: Path) -> None:
    layers = read_layers(root / "docs" / "architecture.md")
    paths = (path for top in SOURCE_ROOTS for path in (root / top).rglob("*"))
    sources = sorted(path.relative_to(root) for path in paths if path.suffix in SUFFIXES)
    faults = [fault for source in sources for fault in find_faults(root, source, layers)]
    if faults:
        sys.exit("\n".join([*faults, "See the table of folders in docs/architecture.md."]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
