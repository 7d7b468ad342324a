"""Lists what clang-tidy has to read in order to check the sources named on standard input.

Usage: tidy_units.py BUILD FOLDER

Most of its time goes on headers, so it gets the build's joined sources. They are copied into
FOLDER, with a compilation database, since its analyzer looks into included sources only from a file
with "UnifiedSource" in its name.
"""

import json
import re
import sys
from pathlib import Path


def main(build: Path, folder: Path) -> None:
    unseen = {Path(line.strip()).resolve() for line in sys.stdin}
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        sources = {unit}
        if unit.is_relative_to(build):
            sources = set(map(Path, re.findall('#include "(.*)"', unit.read_text())))
            top, *_, target, _, name = unit.relative_to(build).parts
            unit = folder / top / f"UnifiedSource-{target}-{name}"
            unit.parent.mkdir(parents=True, exist_ok=True)
            unit.write_text("".join(f'#include "{path}"  // NOLINT\n' for path in sorted(sources)))
        if sources & unseen:
            unseen -= sources
            command = entry["command"].replace(entry["file"], str(unit))
            units.append({**entry, "file": str(unit), "command": command})
    if unseen:
        sys.exit(f"the build does not have {', '.join(map(str, unseen))}")
    (folder / "compile_commands.json").write_text(json.dumps(units))
    for each in units:
        print(each["file"])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
