"""Lists what clang-tidy has to read in order to check the sources named on standard input.

Usage: tidy_units.py BUILD FOLDER [SIMULATOR_FLAG...]

Most of its time goes on headers, so it gets the build's joined sources. They are copied into
FOLDER, with a compilation database, since its analyzer looks into included sources only from a file
with "UnifiedSource" in its name. CMake does not build the GPU simulator, so its sources are joined
here, and are compiled with the flags given.
"""

import json
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

SIMULATOR = Path(__file__).resolve().parents[1] / "tests" / "gpusim"

# An entry of the compilation database, and the sources that it covers.
Unit = tuple[dict[str, str], set[Path]]


def write_joined(unit: Path, sources: set[Path]) -> None:
    unit.parent.mkdir(parents=True, exist_ok=True)
    unit.write_text("".join(f'#include "{path}"  // NOLINT\n' for path in sorted(sources)))


def cmake_units(build: Path, folder: Path) -> Iterator[Unit]:
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        sources = {unit}
        if unit.is_relative_to(build):
            sources = set(map(Path, re.findall('#include "(.*)"', unit.read_text())))
            top, *_, target, _, name = unit.relative_to(build).parts
            unit = folder / top / f"UnifiedSource-{target}-{name}"
            write_joined(unit, sources)
        command = entry["command"].replace(entry["file"], str(unit))
        yield {**entry, "file": str(unit), "command": command}, sources


def simulator_units(folder: Path, flags: list[str]) -> Iterator[Unit]:
    # The stubs redefine every function of the runtime, and the other sources are libraries or
    # programs of their own.
    runtime = set(SIMULATOR.glob("src/*/*.cpp")) - {SIMULATOR / "src/runtime/unimplemented.cpp"}
    joined = folder / "tests" / "gpusim" / "UnifiedSource-runtime.cpp"
    write_joined(joined, runtime)
    others = {path: {path} for path in sorted(set(SIMULATOR.rglob("*.cpp")) - runtime)}
    includes = [f"-I{SIMULATOR / name}" for name in ("src", "libs")]
    for unit, sources in {joined: runtime, **others}.items():
        command = shlex.join(["c++", "-std=c++20", *includes, *flags, str(unit)])
        yield {"directory": str(folder), "file": str(unit), "command": command}, sources


def main(build: Path, folder: Path, simulator_flags: list[str]) -> None:
    unseen = {Path(line.strip()).resolve() for line in sys.stdin}
    needed = []
    for entry, sources in [*cmake_units(build, folder), *simulator_units(folder, simulator_flags)]:
        if sources & unseen:
            unseen -= sources
            needed.append(entry)
    if unseen:
        sys.exit(f"the build does not have {', '.join(map(str, unseen))}")
    (folder / "compile_commands.json").write_text(json.dumps(needed))
    for entry in needed:
        print(entry["file"])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
