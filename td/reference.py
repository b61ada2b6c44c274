"""Prints docs/dialect.md from the TableGen files beside it. `make docs` runs this."""

import importlib.util
import json
import subprocess
import textwrap
from pathlib import Path

HERE = Path(__file__).parent
HEADER = "<!-- Generated from td/ by `make docs`. -->\n\n# The mesh dialect"
EXAMPLES = """\
The examples assume `mesh.mesh @m(shape = 2x4)`, a `tensor<8x8xf32>` named `%x` and an `index` named
`%i`. The names of operands and attributes are those of the generic form and of the Python classes;
`?` marks one that may be left out, and `...` any number."""


def package(name: str) -> Path:
    return Path(importlib.util.find_spec(name).submodule_search_locations[0])


def records() -> dict:
    command = [package("llvm") / "bin/llvm-tblgen", "--dump-json", HERE / "MeshOps.td"]
    command += ["-I", HERE, "-I", package("mlir") / "include"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def prose(record: dict) -> str:
    return textwrap.dedent(record["description"]).strip()


def parts(op: dict, known: dict) -> str:
    names = {"Operands": [], "Attributes": []}
    for constraint, name in op["arguments"]["args"]:
        record = known[constraint["def"]]
        classes = record["!superclasses"]
        optional = "Optional" in classes or record.get("isOptional") or record.get("defaultValue")
        mark = "..." if "Variadic" in classes else "?" if optional else ""
        names["Attributes" if "Attr" in classes else "Operands"].append(f"`{name}`{mark}")
    return " ".join(f"{kind}: {', '.join(each)}." for kind, each in names.items() if each)


def reference() -> str:
    known = records()

    def instances(kind: str, key: str) -> dict[str, dict]:
        ours = [known[name] for name in known["!instanceof"][kind] if name.startswith("Mesh_")]
        return {record[key]: record for record in sorted(ours, key=lambda record: record[key])}

    ops = instances("Op", "opName")
    rows = [f"| [`mesh.{name}`](#mesh{name}) | {op['summary']} |" for name, op in ops.items()]
    table = "\n".join(["| Op | What it does |", "|---|---|", *rows])
    sections = [HEADER, prose(known["Mesh_Dialect"]), "## Ops", table, EXAMPLES]
    for name, op in ops.items():
        sections += [f"### mesh.{name}", f"{op['summary']}.", prose(op), parts(op, known)]
    sections.append("## Types and attributes")
    for sigil, kind in (("!", "TypeDef"), ("#", "AttrDef")):
        for name, record in instances(kind, "mnemonic").items():
            summary = record["summary"].capitalize()
            sections += [f"### `{sigil}mesh.{name}`", f"{summary}.", prose(record)]
    return "\n\n".join(sections)


if __name__ == "__main__":
    print(reference())
